"""The sweep file. The Prefect form is made from the same types."""

from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from nmt_core.bundle import MANIFEST
from nmt_core.config import Objective
from nmt_core.data.config import HELD_OUT_SPLITS, DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.downloads import is_url
from nmt_core.data.text import normalise
from nmt_core.errors import InputError
from nmt_core.schema import Section, Settings, Strings, flatten, nest, read_yaml
from search_spaces.config import Search

_LOCATIONS = tuple(f"data.{key}" for key in ("train", *HELD_OUT_SPLITS, "references", "monolingual", "vectors"))
_NAMES_OR_PATHS = "space", "parent", "teacher"
_SWEEP_WIDE = {"name", "directions", "objective", "overrides", "total", "multilingual", "zero_shot"}
_MODEL_SECTIONS = {"tokenizer", "model", "context", "train", "decode", "ensemble"}


class Budget(Section):
    """For each direction; whichever limit is reached first ends it. With neither: 24 trials or 30 minutes."""

    trials: int | None = Field(None, title="Trials", ge=1, le=1_000_000)
    """How many models to train."""
    minutes: float | None = Field(None, title="Minutes", gt=0)
    """Time from preparation to promotion. Trials are sized to fit it."""

    def or_usual(self) -> "Budget":
        return self if self.trials or self.minutes else USUAL_BUDGET


USUAL_BUDGET = Budget(trials=24, minutes=30)


class Total(Section):
    """One budget for all directions. Once each has a model, the rest goes where the most gain is expected."""

    trials: int | None = Field(None, title="Trials in all", ge=1, le=100_000_000)
    hours: float | None = Field(None, title="Hours in all", gt=0)
    """Summed over the machines."""

    @property
    def is_set(self) -> bool:
        return bool(self.trials or self.hours)


class Multilingual(Budget):
    """One model for all the directions, swept first. It is trained if it has trials or minutes."""

    fixed: dict[str, Any] = Field({}, title="Fixed")
    """Settings taken out of its search, over the sweep's own."""


Alias = Literal["champion", "fast"]
Candidate = Literal["single", "fine-tuned", "multilingual", "pivot"]
ALL_CANDIDATES: list[Candidate] = list(get_args(Candidate))


class Promotion(Section):
    """What a model must show on the gate set to become the champion."""

    min_gain: float = Field(0.0, title="Minimum gain", ge=0)
    """Points of the objective by which it must beat the champion."""
    significance: float = Field(0.05, title="Significance level", ge=0.002, le=1)
    """The largest accepted chance of promoting a model that is no better."""
    min_bleu: float = Field(0.0, title="BLEU floor", ge=0, le=100)
    """What a direction's first champion must score. It must also beat copying the source."""
    max_latency_ms: float | None = Field(None, title="Latency limit (ms)", gt=0)
    """Median time to translate one sentence alone, on the serving device."""
    serve_on: Literal["auto", "cpu", "cuda"] = Field("auto", title="Serving device")
    """Models are scored and timed on this device of the sweep's machine. auto is the one they train on."""
    max_megabytes: float | None = Field(None, title="Size limit (MB)", gt=0)
    """Size of the model on disk."""
    max_wrong_language: float = Field(0.1, title="Wrong-language limit", ge=0, le=1)
    """The share of a multilingual model's translations that may be in another language."""
    guards: list[str] = Field([], title="Guards")
    """Names from data.tests on which it may not be worse than the champion."""
    guard_tolerance: float = Field(0.5, title="Guard tolerance", ge=0)
    """Points of the objective that it may lose on a guard."""
    alias: Alias = Field("champion", title="Alias")
    """What it contends for. fast is a direction's best model under a latency limit."""
    dry_run: bool = Field(False, title="Dry run")
    """Decide and record, but leave the champion as it is."""

    @model_validator(mode="after")
    def _fast_has_a_limit(self) -> Self:
        if self.alias == "fast" and not self.max_latency_ms:
            raise ValueError("the alias fast needs max_latency_ms")
        return self

    def require_guards(self, tests: Collection[str]) -> None:
        for name in self.guards:
            if name not in tests:
                raise InputError(f"promotion.guards: {name} is not in data.tests. Add it there.")

    @property
    def device(self) -> str | None:
        return None if self.serve_on == "auto" else self.serve_on

    @property
    def limits(self) -> tuple[object, ...]:
        """All that bears on which candidate challenges."""
        return self.max_latency_ms, self.max_megabytes, self.serve_on, self.max_wrong_language

    def excess(self, latency_ms: float, megabytes: float) -> dict[str, float]:
        """How far over each limit a model is. Zero or less is within it."""
        limits = {"latency_ms": (latency_ms, self.max_latency_ms), "megabytes": (megabytes, self.max_megabytes)}
        return {name: value - limit for name, (value, limit) in limits.items() if limit}

    def overshoot(self, figures: Settings) -> float:
        """Zero for a model within every limit."""
        excess = [*self.excess(figures["latency_ms"], figures["megabytes"]).values()]
        return sum(max(0, over) for over in (*excess, figures.get("wrong_language", 0) - self.max_wrong_language))


def _is_a_name(name: str) -> str:
    name = normalise(name)
    if not (name[:1].isalnum() and all(letter.isalnum() or letter in "-_. " for letter in name)):
        raise ValueError("use letters, digits, spaces and - _ . and begin with a letter or a digit")
    return name


Name = Annotated[str, Field(max_length=60, coerce_numbers_to_str=True), AfterValidator(_is_a_name)]
WrittenSpace = Annotated[str, Field(title="Name or file")] | Annotated[dict[str, Any], Field(title="Written here")]


Overrides = dict[str, dict[str, Any]]
"""By direction or pattern: changes in the form that --set takes."""


class SweepConfig(Section):
    name: Name
    directions: Strings
    data: DataConfig
    space: WrittenSpace = "default"
    budget: Budget = Budget()
    fixed: dict[str, Any] = Field(default_factory=dict)
    promotion: Promotion = Promotion()
    objective: Objective = "bleu"
    search: Search = Search()
    total: Total = Total()
    priority: float = Field(1.0, gt=0)
    multilingual: Multilingual = Multilingual()
    zero_shot: list[str] = Field(default_factory=list)
    candidates: list[Candidate] = Field(ALL_CANDIDATES, min_length=1)
    parent: str | None = None
    teacher: str | None = None
    overrides: Overrides = Field(default_factory=dict)

    @classmethod
    def read(cls, file: Path, settings: Settings) -> Self:
        """Read a sweep file, with `settings` laid over it. A model's setting among them becomes fixed."""
        written = {key: value for key, value in read_yaml(file).items() if value is not None}
        return cls._changed(written, settings, str(file)).anchored(file.absolute().parent)

    @classmethod
    def _changed(cls, written: Settings, settings: Settings, origin: str) -> Self:
        of_models = {key: value for key, value in settings.items() if key.partition(".")[0] in _MODEL_SECTIONS}
        others = {key: value for key, value in settings.items() if key not in of_models}
        config = cls.parse({**written, **others}, origin)
        return config.model_copy(update={"fixed": flatten(config.fixed) | of_models})

    def for_direction(self, direction: Direction) -> Self:
        """With the overrides that match it, the later over the earlier."""
        config = self
        for pattern, changes in self.overrides.items():
            if shared := _SWEEP_WIDE.intersection(key.partition(".")[0] for key in changes):
                raise InputError(f"overrides: {pattern}: {shared.pop()} is the same for every direction. Move it up.")
            if fnmatchcase(str(direction), pattern):
                config = self._changed(config.model_dump(), _dotted(changes), f"overrides: {pattern}")
        return config

    def anchored(self, folder: Path) -> Self:
        """With relative paths made to start at `folder`."""

        def nearby(written: Any) -> Any:
            path = folder / Path(written).expanduser() if isinstance(written, str) else None
            return str(path) if path and (path.is_file() or (path / MANIFEST).exists()) else written

        config = self.with_locations(lambda text: text if is_url(text) else str(folder / Path(text).expanduser()))
        overrides = {
            pattern: {key: nearby(value) if key in _NAMES_OR_PATHS else value for key, value in changes.items()}
            for pattern, changes in config.overrides.items()
        }
        return config.model_copy(
            update={**{key: nearby(getattr(self, key)) for key in _NAMES_OR_PATHS}, "overrides": overrides}
        )

    def with_locations(self, change: Callable[[str], str]) -> Self:
        def changed(value: Any) -> Any:
            if isinstance(value, list):
                return [*map(changed, value)]
            return change(value) if isinstance(value, str) else value

        def moved(settings: Settings) -> dict[str, Any]:
            return {key: changed(value) if key.startswith(_LOCATIONS) else value for key, value in settings.items()}

        data = DataConfig.parse(nest(moved(flatten({"data": self.data.model_dump()})))["data"])
        overrides = {pattern: moved(_dotted(changes)) for pattern, changes in self.overrides.items()}
        return self.model_copy(update={"data": data, "overrides": overrides})


def _dotted(changes: Settings) -> dict[str, Any]:
    """A space written in place stays whole."""
    whole = {key: value for key, value in changes.items() if key == "space"}
    return flatten({key: value for key, value in changes.items() if key not in whole}) | whole
