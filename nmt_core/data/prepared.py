"""A direction's cleaned and split text, cached by the content of the files it came from."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from nmt_core.config import DataConfig
from nmt_core.data.corpus import Corpus, Pair
from nmt_core.data.direction import Direction
from nmt_core.data.selection import Fate, decide_fates
from nmt_core.errors import InputError
from nmt_core.files import cached_folder, file_digest, value_digest

_RULES_VERSION = 1  # raise it when the same files would be prepared differently
SPLITS = ("train", "dev", "gate", "test")


class Summary(BaseModel):
    direction: Direction
    digest: str
    """Of the prepared text: two corpora that clean up to the same pairs have the same digest."""
    read: int
    pairs: dict[str, int]
    dropped: dict[str, int]
    characters: int
    """In both sides of the training pairs."""

    def describe(self) -> str:
        kept, dropped = (
            ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)
            for counts in (self.pairs, self.dropped)
        )
        return f"read {self.read:,} pairs; have {kept or 'none'}; dropped {dropped or 'none'}"


@dataclass(frozen=True)
class Sources:
    """The files that a DataConfig names for one direction."""

    direction: Direction
    config: DataConfig
    train: list[Corpus]
    given: dict[str, Corpus]

    @classmethod
    def locate(cls, config: DataConfig, direction: Direction, cache: Path) -> Self:
        def corpus(pattern: str) -> Corpus:
            return Corpus.locate(pattern, direction, cache, config.encoding)

        train = [corpus(pattern) for pattern in config.train]
        given = {split: corpus(pattern) for split in SPLITS[1:] if (pattern := getattr(config, split))}
        return cls(direction, config, train, given)

    def check(self) -> None:
        """Read every file to its end, so that a fault in one is raised."""
        for corpus in (*self.train, *self.given.values()):
            for _ in corpus:
                pass


@dataclass(frozen=True)
class Prepared:
    folder: Path

    @cached_property
    def summary(self) -> Summary:
        return Summary.model_validate_json((self.folder / "summary.json").read_bytes())

    def path(self, split: str) -> Path:
        return self.folder / f"{split}.tsv"

    def pairs(self, split: str) -> Iterator[Pair]:
        return read_pairs(self.path(split))


def read_pairs(path: Path) -> Iterator[Pair]:
    """Read a prepared split. Normalised text has no tab and no line end, so nothing is escaped."""
    with path.open(encoding="utf-8", newline="\n") as file:
        for line in file:
            yield Pair(*line[:-1].split("\t"))


def write_pairs(path: Path, pairs: Iterable[Pair]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{source}\t{target}\n" for source, target in pairs)


def prepare(sources: Sources, cache: Path, needs: Iterable[str] = ("dev", "gate")) -> Prepared:
    """Clean the training data, and hold out of it those sets in `needs` that the user did not give."""
    hold_out = [Fate[split.upper()] for split in needs if split not in sources.given]
    key = value_digest(
        _RULES_VERSION,
        sources.direction,
        hold_out,
        sources.config.model_dump(exclude=set(SPLITS)),
        [corpus.digest() for corpus in sources.train],
        {split: corpus.digest() for split, corpus in sources.given.items()},
    )
    return Prepared(cached_folder(cache / "prepared" / key, lambda new: _fill(new, sources, hold_out)))


def _fill(folder: Path, sources: Sources, hold_out: list[Fate]) -> None:
    prepared, everything = Prepared(folder), folder / "read.tsv"
    given = {split: list(corpus) for split, corpus in sources.given.items()}
    for split in SPLITS:
        write_pairs(prepared.path(split), given.get(split, []))
    write_pairs(everything, chain.from_iterable(sources.train))
    unseen = list(chain.from_iterable(given.values()))
    fates = decide_fates(read_pairs(everything), sources.direction, sources.config, unseen, hold_out).tolist()

    characters = 0
    with ExitStack() as stack, everything.open("rb") as lines:
        kept = (Fate.TRAIN, *hold_out)
        files = {fate: stack.enter_context(prepared.path(fate.name.lower()).open("wb")) for fate in kept}
        for fate, line in zip(fates, lines, strict=True):
            if fate in files:
                files[fate].write(line)
            if fate == Fate.TRAIN:
                characters += len(line.decode())
    everything.unlink()

    tally = Counter(fates)
    counts = {fate.name.lower(): tally[fate] for fate in Fate}
    summary = Summary(
        direction=sources.direction,
        digest=value_digest([file_digest(prepared.path(split)) for split in SPLITS]),
        read=len(fates),
        pairs={split: len(given.get(split, [])) + counts.get(split, 0) for split in SPLITS},
        dropped={reason: count for reason, count in counts.items() if reason not in SPLITS},
        characters=characters,
    )
    if not all(tally[fate] for fate in kept):
        raise InputError(
            f"{sources.train[0].source.name}: too few pairs are left to train {sources.direction} "
            f"({summary.describe()}). Add data, and keep dev, gate and test apart from train."
        )
    (folder / "summary.json").write_text(summary.model_dump_json(indent=2))
