"""The files that a DataConfig names for one direction."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nmt_core.config import HELD_OUT_SPLITS, DataConfig
from nmt_core.data.corpus import Corpus, find_files
from nmt_core.data.direction import Direction
from nmt_core.data.downloads import without_secrets
from nmt_core.data.formats.reading import File
from nmt_core.data.splits import Row
from nmt_core.data.text import normalise
from nmt_core.errors import InputError
from nmt_core.files import file_digest


@dataclass(frozen=True)
class HeldOutSet:
    corpus: Corpus
    references: list[File]
    """Further ones, each a line for each pair."""

    @classmethod
    def locate(cls, config: DataConfig, split: str, direction: Direction, cache: Path) -> Self:
        references = []
        for pattern in config.references.get(split, []):  # type: ignore[call-overload]
            if not (found := find_files(pattern, direction.target, direction, cache)):
                raise InputError(f"found no reference {without_secrets(pattern)} for {direction}. Check the path.")
            references += found
        return cls(Corpus.locate(getattr(config, split), direction, cache, config.encoding, config.columns), references)

    def digest(self) -> object:
        return self.corpus.digest(), [file_digest(file.path) for file in self.references]

    def rows(self) -> list[Row]:
        pairs, columns = list(self.corpus), []
        for file in self.references:
            lines = [*map(normalise, self.corpus.reading().lines(file))]
            if len(lines) < len(pairs) or any(lines[len(pairs) :]):
                file.refuse(f"it has {len(lines):,} references for the {len(pairs):,} pairs of {self.corpus.name}.")
            columns.append(lines)
        return [[*pair, *more] for pair, *more in zip(pairs, *columns, strict=False)]


@dataclass(frozen=True)
class Sources:
    direction: Direction
    config: DataConfig
    train: list[Corpus]
    given: dict[str, HeldOutSet]

    @classmethod
    def locate(cls, config: DataConfig, direction: Direction, cache: Path) -> Self:
        train = [Corpus.locate(pattern, direction, cache, config.encoding, config.columns) for pattern in config.train]
        splits = [split for split in HELD_OUT_SPLITS if getattr(config, split)]
        return cls(
            direction, config, train, {split: HeldOutSet.locate(config, split, direction, cache) for split in splits}
        )

    @property
    def corpora(self) -> list[Corpus]:
        return [*self.train, *(given.corpus for given in self.given.values())]

    def require_readable(self) -> None:
        """Read every file to its end, so that a fault in one is raised."""
        for given in self.given.values():
            given.rows()
        for corpus in self.train:
            for _ in corpus:
                pass
