"""A direction's cleaned and split text."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from nmt_core.config import HELD_OUT_SPLITS
from nmt_core.data.check import Check, describe_skipped
from nmt_core.data.direction import Direction
from nmt_core.data.splits import Pair, Row, read_pairs, read_rows

SPLITS = ("train", *HELD_OUT_SPLITS)


class Summary(BaseModel):
    direction: Direction
    digest: str
    """Of the prepared text: two corpora that clean up to the same pairs have the same digest."""
    read: int
    pairs: dict[str, int]
    dropped: dict[str, int]
    characters: int
    """In both sides of the training pairs."""
    parts: list[tuple[int, float]]
    """The training pairs and the weight of each corpus, in order."""

    def describe(self) -> str:
        kept, dropped = (
            ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)
            for counts in (self.pairs, self.dropped)
        )
        return f"read {self.read:,} pairs; have {kept or 'none'}; dropped {dropped or 'none'}"


@dataclass(frozen=True)
class Prepared:
    folder: Path

    @cached_property
    def summary(self) -> Summary:
        return Summary.model_validate_json((self.folder / "summary.json").read_bytes())

    @cached_property
    def check(self) -> Check:
        return Check.model_validate_json((self.folder / "check.json").read_bytes())

    def describe(self) -> str:
        check = self.check
        skipped = describe_skipped(check.skipped)
        return "\n  ".join(
            [f"{self.summary.direction}: {self.summary.describe()}", *skipped, *check.notes, *check.warnings]
        )

    def path(self, split: str) -> Path:
        return self.folder / f"{split}.tsv"

    def pairs(self, split: str) -> Iterator[Pair]:
        return read_pairs(self.path(split))

    def rows(self, split: str) -> list[Row]:
        """With every reference."""
        return list(read_rows(self.path(split)))
