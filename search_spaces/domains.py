"""The values that one setting may take."""

from collections.abc import Mapping
from typing import Any, Self

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import BaseTrial
from pydantic import Field, model_validator

from nmt_core.errors import InputError
from nmt_core.schema import Section

Scalar = bool | int | float | str | None


class Choices(Section):
    choices: list[Scalar] = Field(min_length=1)

    def distribution(self) -> BaseDistribution:
        return CategoricalDistribution(self.choices)

    def suggest(self, trial: BaseTrial, name: str) -> Any:
        return trial.suggest_categorical(name, self.choices)

    def corners(self) -> list[Any]:
        return self.choices

    def value(self, param: Any, default: Any) -> Any:
        return param

    def nearest(self, value: Any, default: Any) -> Any:
        """The param whose value is closest to `value`."""

        def distance(param: Any) -> float:
            own = self.value(param, default)
            numeric = isinstance(own, int | float) and isinstance(value, int | float)
            return abs(own - value) if numeric else float(own != value)

        return min(self.choices, key=distance)


class Multiples(Choices):
    """Factors of a setting's fitted default, so that one space suits corpora of any size."""

    def value(self, param: Any, default: Any) -> Any:
        if not isinstance(default, int | float) or not isinstance(param, int | float):
            raise InputError("`times` needs a list of numbers, and a setting whose default is a number")
        return round(default * param) if isinstance(default, int) else default * param


class Range(Section):
    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be under high, and over 0 on a log scale")
        return self

    def distribution(self) -> BaseDistribution:
        if isinstance(self.low, int) and isinstance(self.high, int):
            return IntDistribution(self.low, self.high, log=self.log)
        return FloatDistribution(self.low, self.high, log=self.log)

    def suggest(self, trial: BaseTrial, name: str) -> Any:
        if isinstance(self.low, int) and isinstance(self.high, int):
            return trial.suggest_int(name, self.low, self.high, log=self.log)
        return trial.suggest_float(name, self.low, self.high, log=self.log)

    def corners(self) -> list[Any]:
        return [self.low, self.high, *[self.low + 1] * isinstance(self.low, int)]  # not every width is valid

    def value(self, param: Any, default: Any) -> Any:
        return param

    def nearest(self, value: Any, default: Any) -> Any:
        return self.high if value is None else min(max(value, self.low), self.high)


Domain = Choices | Range
DOMAIN_KEYS = {"choices", "times", "low", "high", "log"}


def parse_domain(written: Any, origin: str, whole_numbers: bool = True) -> Domain:
    """Read a value, a list of choices, {low, high, log} or {times}."""
    if not isinstance(written, Mapping):
        return Choices.parse({"choices": written if isinstance(written, list) else [written]}, origin)
    if set(written) == {"times"}:
        return Multiples.parse({"choices": written["times"]}, origin)
    if "choices" in written:
        return Choices.parse(written, origin)
    span = Range.parse(written, origin)
    return span if whole_numbers else Range(low=float(span.low), high=float(span.high), log=span.log)
