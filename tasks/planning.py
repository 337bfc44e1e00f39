"""What a sweep will do, worked out and checked before anything starts."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import permutations
from pathlib import Path
from typing import Any

from nmt_core.data.corpus import Corpus, files_by_placeholder
from nmt_core.data.direction import MULTILINGUAL, Direction
from nmt_core.data.downloads import is_url
from nmt_core.data.preparation import is_prepared
from nmt_core.data.sources import Sources
from nmt_core.errors import InputError
from nmt_core.files import value_digest
from nmt_core.schema import flatten
from search_spaces.space import Spaces, read_space
from tasks.agenda import Wave
from tasks.config import Budget, SweepConfig
from tasks.workspace import Workspace

_MOST_TRIALS = 1_000_000


@dataclass(frozen=True)
class Planned:
    config: SweepConfig
    """With the direction's overrides, and its space written out."""
    sources: Sources | None
    """None for the multilingual model, which pools those of the others."""
    is_zero_shot: bool = False
    minutes: float | None = None
    """Its even share of the sweep's total, by which its trials are sized."""

    @property
    def direction(self) -> Direction:
        return self.sources.direction if self.sources else MULTILINGUAL

    @property
    def spaces(self) -> Spaces:
        return _spaces(json.dumps([self.config.space, self.config.fixed]))

    @property
    def trains_on_pairs(self) -> bool:
        """Whether it has models of its own, trained on its parallel text."""
        return not self.is_zero_shot and bool({"single", "fine-tuned"} & {*self.config.candidates})

    @property
    def wave(self) -> Wave:
        if not self.sources:
            return Wave.MULTILINGUAL
        if self.is_zero_shot:
            return Wave.ZERO_SHOT
        return Wave.BACK_TRANSLATED if self.sources.monolingual else Wave.ORDINARY


@lru_cache(64)
def _spaces(written: str) -> Spaces:
    return Spaces.load(*json.loads(written))


@dataclass(frozen=True)
class Plan:
    config: SweepConfig
    directions: dict[Direction, Planned]

    @classmethod
    def of(cls, config: SweepConfig, workspace: Workspace) -> "Plan":
        """Refuses a faulty space, an unknown direction or a missing file."""
        plan = cls(config, {})
        written = dict[str, Any]()
        missing = list[InputError]()
        directions = dict.fromkeys(direction for pattern in config.directions for direction in _expand(pattern, config))
        _require_matches("zero_shot", config.zero_shot, directions)
        _require_matches("overrides", config.overrides, directions)
        if (config.total.trials or len(directions)) < len(directions):
            raise InputError(f"total.trials must be at least {len(directions)}, so that each direction gets a model.")

        def resolved(own: SweepConfig) -> SweepConfig:
            if (key := value_digest(own.space, own.fixed)) not in written:
                Spaces.load(own.space, own.fixed)
                written[key] = read_space(own.space)
            unlimited = config.total.is_set and own.budget == Budget()
            return own.model_copy(
                update={"space": written[key], "budget": Budget(trials=_MOST_TRIALS) if unlimited else own.budget}
            )

        if (shared := config.multilingual).trials or shared.minutes:
            own = {"budget": Budget(trials=shared.trials, minutes=shared.minutes), "parent": None, "teacher": None}
            fixed = flatten(config.fixed) | flatten(shared.fixed)
            plan.directions[MULTILINGUAL] = Planned(resolved(config.model_copy(update={**own, "fixed": fixed})), None)
        for direction in directions:
            own_config = resolved(config.for_direction(direction))
            own_config.promotion.require_guards(own_config.data.tests)
            is_zero_shot = any(fnmatchcase(str(direction), pattern) for pattern in config.zero_shot)
            try:
                sources = Sources.locate(own_config.data, direction, workspace.cache)
            except InputError as refusal:
                sources = _without_training_text(own_config, direction, workspace, refusal)
                missing += [] if is_zero_shot else [refusal]
            minutes = 60 * config.total.hours / len(directions) if config.total.hours else None
            plan.directions[direction] = Planned(own_config, sources, is_zero_shot or not sources.train, minutes)
        if len(missing) == len(directions):  # more likely a wrong path than a sweep of pivots, which says zero_shot
            raise missing[0]
        plan._require_labelled_sides()
        return plan

    @property
    def sources(self) -> list[Sources]:
        return [planned.sources for planned in self.directions.values() if planned.sources]

    @property
    def most_trials(self) -> int | None:
        """That any one direction may run. None if one is limited only by time."""
        everyone = self.directions.values()
        trained = [one for one in everyone if not one.is_zero_shot or (one.sources and one.sources.monolingual)]
        counts = [planned.config.budget.or_usual().trials or 0 for planned in trained]
        return max(counts) if counts and all(counts) else None

    def _require_labelled_sides(self) -> None:
        """Columns that are known only by their order can be right for one direction at most."""
        readers: dict[Path, list[Corpus]] = {}
        for corpus in (corpus for sources in self.sources for corpus in sources.corpora):
            if len(corpus.parts[0]) == 1:
                readers.setdefault(corpus.parts[0][0].path, []).append(corpus)
        for corpora in readers.values():
            if len({corpus.direction for corpus in corpora}) > 1 and any(
                corpus.is_read_by_position() for corpus in corpora[:2]
            ):
                raise InputError(
                    f"{corpora[0].name} serves several directions, and does not say which language each side is in. "
                    "Add a header of language codes, or set data.columns."
                )

    def require_readable_data(self, cache: Path) -> None:
        """Refuse a sweep in which no direction could run. Otherwise a broken one fails alone, later."""
        refusals = []
        for planned in self.directions.values():
            try:
                if sources := planned.sources:
                    return None if is_prepared(sources, cache, planned.trains_on_pairs) else sources.require_readable()
            except InputError as refusal:
                refusals.append(refusal)
        raise refusals[0]


def _require_matches(key: str, patterns: Iterable[str], directions: Collection[Direction]) -> None:
    for pattern in patterns:
        if not any(fnmatchcase(str(direction), pattern) for direction in directions):
            raise InputError(f"{key}: {pattern} matches none of the sweep's directions. Mend it, or remove it.")


def _without_training_text(
    config: SweepConfig, direction: Direction, workspace: Workspace, refusal: InputError
) -> Sources:
    """A direction that has a dev set can still be served, by a pivot or a multilingual model."""
    if config.data.dev and {"pivot", "multilingual"} & {*config.candidates}:
        with suppress(InputError):
            return Sources.locate(config.data, direction, workspace.cache, trains=False)
    raise refusal


def _expand(written: str, config: SweepConfig) -> list[Direction]:
    if "*" not in written:
        return [Direction.parse(written)]
    corpus = config.data.train[0]
    if is_url(corpus):
        raise InputError(f"directions: {written} needs local files to look in. List the directions instead.")
    found = {*_directions_found(corpus), *_directions_found(config.data.dev or "")}
    matching = [direction for direction in sorted(found) if fnmatchcase(str(direction), written)]
    if not matching:
        raise InputError(
            f"directions: {written} matches no files at {corpus}. It needs {{lang}} or {{pair}} in their names."
        )
    return matching


def _directions_found(corpus: str) -> list[Direction]:
    found = files_by_placeholder(corpus).values()
    if "{pair}" in corpus:
        groups = [set(fields["pair"].split("-")) for fields in found]
    else:
        groups = [{fields["lang"].replace("-", "_") for fields in found if "lang" in fields}]
    return sorted({Direction(*pair) for languages in groups for pair in permutations(languages, 2)})
