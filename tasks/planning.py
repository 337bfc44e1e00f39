"""What a sweep will do, worked out and checked before anything starts."""

import glob
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import permutations

from nmt_core.data.direction import LANGUAGE_CODE, Direction
from nmt_core.data.downloads import is_url
from nmt_core.data.prepared import Sources
from nmt_core.errors import InputError
from search_spaces.space import Spaces
from tasks.config import SweepConfig
from tasks.workspace import Workspace


@dataclass(frozen=True)
class Plan:
    spaces: Spaces
    sources: dict[Direction, Sources]

    @classmethod
    def of(cls, config: SweepConfig, workspace: Workspace) -> "Plan":
        """Refuses a faulty space, an unknown direction or a missing file."""
        spaces = Spaces.load(config.space, config.fixed)
        directions = [direction for written in config.directions for direction in _expand(written, config)]
        return cls(spaces, {one: Sources.locate(config.data, one, workspace.cache) for one in directions})

    def require_readable_data(self) -> None:
        """Refuse a sweep in which no direction could run. Otherwise a broken one fails alone, later."""
        refusals = []
        for sources in self.sources.values():
            try:
                return sources.check()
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
        raise InputError(f"directions: {written} matches no files at {corpus}. Check the path and the pattern.")
    return matching


def _directions_found(corpus: str) -> list[Direction]:
    shape = re.escape(corpus)
    for name, pattern in (("lang", LANGUAGE_CODE), ("pair", f"{LANGUAGE_CODE}-{LANGUAGE_CODE}")):
        placeholder = re.escape(f"{{{name}}}")
        shape = shape.replace(placeholder, f"(?P<{name}>{pattern})", 1).replace(placeholder, f"(?P={name})")
    paths = glob.glob(glob.escape(corpus).replace("{lang}", "*").replace("{pair}", "*"))  # noqa: PTH207
    found = [match.groupdict() for path in paths if (match := re.fullmatch(shape, path))]
    if "{pair}" in corpus:
        groups = [set(fields["pair"].split("-")) for fields in found]
    else:
        groups = [{fields["lang"] for fields in found if "lang" in fields}]
    return sorted({Direction(*pair) for languages in groups for pair in permutations(languages, 2)})
