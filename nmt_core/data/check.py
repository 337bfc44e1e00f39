"""The report of `corpus check`: what preparation drops from a corpus, and why."""

from collections.abc import Mapping

from pydantic import BaseModel


def describe_skipped(counts: Mapping[str, int]) -> list[str]:
    return [f"skipped {count:,}: {why.replace('_', ' ')}" for why, count in counts.items()]


class Example(BaseModel):
    file: str
    number: int
    """Of the pair in its corpus, from 1. In line-aligned files that is the line."""
    source: str
    target: str


class Check(BaseModel):
    direction: str
    read: int = 0
    kept: int = 0
    dropped: dict[str, int] = {}
    examples: dict[str, list[Example]] = {}
    skipped: dict[str, int] = {}
    """Units that gave no pair to read."""
    notes: list[str] = []
    warnings: list[str] = []
    """About a corpus as a whole. Nothing is dropped for them."""
    swapped: bool = False

    def describe(self) -> list[str]:
        lines = [f"{self.direction}: read {self.read:,} pairs, and kept {self.kept:,}"]
        lines += describe_skipped(self.skipped)
        for why, examples in self.examples.items():
            lines.append(f"dropped {self.dropped[why]:,}: {why.replace('_', ' ')}")
            lines += [f"    {one.file}, pair {one.number}: {one.source} | {one.target}" for one in examples]
        return [*lines, *(f"note: {note}" for note in self.notes), *(f"warning: {text}" for text in self.warnings)]
