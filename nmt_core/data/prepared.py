"""A direction's cleaned and split text."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from nmt_core.data.check import Check, describe_skipped
from nmt_core.data.config import HELD_OUT_SPLITS
from nmt_core.data.context import read_set
from nmt_core.data.direction import Direction
from nmt_core.data.splits import Pair, Row, read_pairs

SPLITS = ("train", *HELD_OUT_SPLITS)


class Summary(BaseModel):
    direction: Direction
    digest: str
    """Of the prepared text: two corpora that clean up to the same pairs have the same digest."""
    read: int = 0
    pairs: dict[str, int]
    dropped: dict[str, int] = {}
    characters: int = 0
    """In both sides of the training pairs."""
    distinct_characters: int | None = None
    """Fewer, where several directions share their sentences."""
    parts: list[tuple[int, float]] = []
    """The training pairs and the weight of each corpus, in order."""
    back_translated: bool = False
    """Whether the last part's sources were made by a model."""
    documents: bool = False
    vector_size: int = 0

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

    def finish(self, summary: Summary, check: Check) -> None:
        (self.folder / "check.json").write_text(check.model_dump_json(indent=2), encoding="utf-8")
        (self.folder / "summary.json").write_text(summary.model_dump_json(indent=2))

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
        """With every reference, and any context."""
        return list(read_set(self.path(split)))

    def dev_sets(self) -> dict[Direction, list[Row]]:
        return {self.summary.direction: self.rows("dev")}

    @property
    def further_tests(self) -> list[str]:
        return [split.removeprefix("test.") for split in self.summary.pairs if split.startswith("test.")]
