"""A search space as points in a unit cube, in which a step of 1 is as far as one param can go."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

Params = Mapping[str, Any]
Points = NDArray[np.float64]


class _Axis:
    """One param. Its values lie on 0..1: a range by its scale, and choices by their rank."""

    def __init__(self, distribution: BaseDistribution) -> None:
        self.choices: list[Any] = []
        if isinstance(distribution, CategoricalDistribution):
            self.choices = list(distribution.choices)
            self.is_ordered = all(type(choice) in (int, float) for choice in self.choices)
            if self.is_ordered:
                self.choices.sort()
        else:
            assert isinstance(distribution, FloatDistribution | IntDistribution)
            self.range, self.is_ordered = distribution, True
            self._scale = np.log if distribution.log else np.positive
            self._low = self._scale(distribution.low)
            self._high = self._scale(distribution.high)

    def place(self, value: Any) -> float:
        """NaN for a value that it cannot take."""
        if self.choices:
            return self.choices.index(value) / max(1, len(self.choices) - 1) if value in self.choices else np.nan
        if type(value) not in (int, float) or (self.range.log and value <= 0):
            return np.nan
        return float(self._places(np.float64(value)))

    def _places(self, values: Any) -> Any:
        return (self._scale(values) - self._low) / (self._high - self._low or 1)

    def _values(self, places: Any) -> Any:
        values = self._low + places * (self._high - self._low)
        values = np.exp(values) if self.range.log else values
        if step := self.range.step:
            values = self.range.low + np.round((values - self.range.low) / step) * step
        return np.clip(values, self.range.low, self.range.high)

    def value(self, place: float) -> Any:
        if self.choices:
            return self.choices[round(place * (len(self.choices) - 1))]
        return (round if isinstance(self.range, IntDistribution) else float)(self._values(place))

    def snapped(self, uniform: Points) -> Points:
        """The places of valid values, from numbers on 0..1."""
        if count := len(self.choices):
            return np.minimum(np.floor(uniform * count), count - 1) / max(1, count - 1)
        margin = (self.range.step or 0) / (self.range.high - self.range.low or 1) / 2  # so that the ends are as likely
        return self._places(self._values(uniform * (1 + 2 * margin) - margin))

    def features(self, places: Points) -> Points:
        """[N, columns]. An inactive param, which is NaN, lies in the middle."""
        if self.is_ordered:
            return np.nan_to_num(places, nan=0.5)[:, None]
        one_hot = np.round(places * (len(self.choices) - 1))[:, None] == np.arange(len(self.choices))
        return np.where(np.isnan(places)[:, None], 1 / len(self.choices), one_hot) / np.sqrt(2)


class Encoding:
    """A point has a place for each param, and NaN where the param is inactive.

    `switch` names a param whose value decides, through `active`, which of the others are in use.
    """

    def __init__(
        self,
        distributions: Mapping[str, BaseDistribution],
        switch: str | None = None,
        active: Mapping[Any, Collection[str]] = {},
    ) -> None:
        self.distributions = dict(distributions)
        self._axes = {name: _Axis(one) for name, one in distributions.items()}
        self._switch, self._active = switch, active

    def points(self, many: Sequence[Params]) -> Points:
        places = [
            [axis.place(one[name]) if name in one else np.nan for name, axis in self._axes.items()] for one in many
        ]
        return np.array(places).reshape(len(many), len(self._axes))

    def params(self, point: Points) -> dict[str, Any]:
        return {
            name: axis.value(at) for (name, axis), at in zip(self._axes.items(), point, strict=True) if not np.isnan(at)
        }

    def features(self, points: Points) -> Points:
        return np.hstack([axis.features(places) for axis, places in zip(self._axes.values(), points.T, strict=True)])

    def valid(self, uniform: Points, fixed: Params) -> Points:
        """The points that numbers on 0..1 stand for, with some params `fixed`."""
        columns = {
            name: np.full(len(uniform), axis.place(fixed[name])) if name in fixed else axis.snapped(numbers)
            for (name, axis), numbers in zip(self._axes.items(), uniform.T, strict=True)
        }
        if self._switch in columns:
            places = columns[self._switch]
            for place in np.unique(places):
                for name in columns.keys() - {self._switch, *self._active[self._axes[self._switch].value(place)]}:
                    columns[name][places == place] = np.nan
        return np.stack(list(columns.values()), axis=1)
