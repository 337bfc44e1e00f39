"""What a sweep will do, worked out and checked before anything starts."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from nmt_core.data.corpus import Corpus, files_by_placeholder
from nmt_core.data.direction import Direction
from nmt_core.data.downloads import is_url
from nmt_core.data.sources import Sources
from nmt_core.errors import InputError
from nmt_core.files import value_digest
from search_spaces.space import Spaces
from tasks.config import SweepConfig
from tasks.workspace import Workspace


class Planned(NamedTuple):
    config: SweepConfig
    """With the direction's overrides."""
    spaces: Spaces
    sources: Sources


@dataclass(frozen=True)
class Plan:
    directions: dict[Direction, Planned]

    @classmethod
    def of(cls, config: SweepConfig, workspace: Workspace) -> "Plan":
        """Refuses a faulty space, an unknown direction or a missing file."""
        plan, spaces = cls({}), dict[str, Spaces]()
        for direction in (direction for written in config.directions for direction in _expand(written, config)):
            own = config.for_direction(direction)
            if (key := value_digest(own.space, own.fixed)) not in spaces:
                spaces[key] = Spaces.load(own.space, own.fixed)
            plan.directions[direction] = Planned(own, spaces[key], Sources.locate(own.data, direction, workspace.cache))
        for pattern in config.overrides:
            if not any(fnmatchcase(str(direction), pattern) for direction in plan.directions):
                raise InputError(f"overrides: {pattern} matches none of the sweep's directions. Mend it, or remove it.")
        plan._require_labelled_sides()
        return plan

    @property
    def most_trials(self) -> int | None:
        """That any one direction may run. None if one is limited only by time."""
        counts = [planned.config.budget.or_usual().trials or 0 for planned in self.directions.values()]
        return max(counts) if all(counts) else None

    def _require_labelled_sides(self) -> None:
        """Columns that are known only by their order can be right for one direction at most."""
        readers: dict[Path, list[Corpus]] = {}
        for corpus in (corpus for planned in self.directions.values() for corpus in planned.sources.corpora):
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

    def require_readable_data(self) -> None:
        """Refuse a sweep in which no direction could run. Otherwise a broken one fails alone, later."""
        refusals = []
        for _, _, sources in self.directions.values():
            try:
                return sources.require_readable()
            except InputError as refusal:
                refusals.append(refusal)
        raise refusals[0]


def _expand(written: str, config: SweepConfig) -> list[Direction]:
    if "*" not in written:
        return [Direction.parse(written)]
    corpus = config.data.train[0]
    if is_url(corpus):
        raise InputError(f"directions: {written} needs local files to look in. List the directions instead.")
    matching = [direction for direction in _directions_found(corpus) if fnmatchcase(str(direction), written)]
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
