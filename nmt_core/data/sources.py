"""The files that a DataConfig names for one direction."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nmt_core.data.config import HELD_OUT_SPLITS, DataConfig
from nmt_core.data.context import read_vectors, with_context
from nmt_core.data.corpus import Corpus, files_by_placeholder, find_files
from nmt_core.data.direction import Direction
from nmt_core.data.downloads import without_secrets
from nmt_core.data.formats.reading import File
from nmt_core.data.languages import subtags
from nmt_core.data.splits import Row
from nmt_core.data.text import normalise
from nmt_core.errors import InputError
from nmt_core.files import file_digest


@dataclass(frozen=True)
class HeldOutSet:
    corpus: Corpus
    references: list[File]
    """Further ones, each a line for each pair."""
    vectors: list[File]
    documents: bool

    @classmethod
    def locate(cls, config: DataConfig, split: str, direction: Direction, cache: Path) -> Self:
        """`split` is dev, gate, test, or test.NAME for a further test set."""
        location = config.tests[name] if (name := split.partition(".")[2]) else getattr(config, split)
        references = _files(config.references.get(split, []), "reference", direction, cache)  # type: ignore[call-overload]
        vectors = _files(config.vectors.get(split, []), "vectors", direction, cache)  # type: ignore[call-overload]
        return cls(_corpus(location, config, direction, cache), references, vectors, config.documents)

    def digest(self) -> object:
        return self.corpus.digest(), [file_digest(file.path) for file in (*self.references, *self.vectors)]

    def rows(self) -> list[Row]:
        pairs, columns = list(self.corpus), []
        for file in self.references:
            lines = [*map(normalise, self.corpus.reading().lines(file))]
            if len(lines) < len(pairs) or any(lines[len(pairs) :]):
                file.refuse(f"it has {len(lines):,} references for the {len(pairs):,} pairs of {self.corpus.name}.")
            columns.append(lines)
        rows = ([*pair, *more] for pair, *more in zip(pairs, *columns, strict=False))
        return list(with_context(rows, self.documents, read_vectors(self.vectors)))


@dataclass(frozen=True)
class Sources:
    direction: Direction
    config: DataConfig
    train: list[Corpus]
    """Empty for a direction that has only held-out sets."""
    given: dict[str, HeldOutSet]
    vectors: list[File]
    """Of the training pairs."""
    monolingual: list[File]
    hub: list[Corpus]
    """The training corpora from a third language into these two, if they have one. Its sentences decide hold-outs."""

    @classmethod
    def locate(cls, config: DataConfig, direction: Direction, cache: Path, trains: bool = True) -> Self:
        """Unless it `trains`, none of the training corpora may have this direction."""
        train = [_corpus(pattern, config, direction, cache) for pattern in config.train if trains]
        for pattern in () if trains else config.train:
            with suppress(InputError):
                train.append(_corpus(pattern, config, direction, cache))
        if train and not trains:
            raise InputError(f"only some of the training corpora have {direction}.")
        splits = [split for split in HELD_OUT_SPLITS if getattr(config, split)]
        splits += [f"test.{name}" for name in config.tests]
        held_out_of = config.train if train and not (config.dev and config.gate) else []
        return cls(
            direction,
            config,
            train,
            {split: HeldOutSet.locate(config, split, direction, cache) for split in splits},
            _files(config.vectors.get("train", []), "vectors", direction, cache),
            _files([*filter(None, [config.monolingual])], "monolingual text", direction, cache),
            [corpus for pattern in held_out_of for corpus in _from_hub(pattern, config, direction, cache)],
        )

    @property
    def corpora(self) -> list[Corpus]:
        return [*self.train, *(given.corpus for given in self.given.values())]

    def moved(self, move: Callable[[File], File]) -> Self:
        """With every file somewhere else."""

        def corpus(one: Corpus) -> Corpus:
            return replace(one, parts=[tuple(map(move, part)) for part in one.parts])

        given = {
            split: HeldOutSet(
                corpus(one.corpus), [*map(move, one.references)], [*map(move, one.vectors)], one.documents
            )
            for split, one in self.given.items()
        }
        train, hub = [*map(corpus, self.train)], [*map(corpus, self.hub)]
        vectors = [*map(move, self.vectors)]
        monolingual = [*map(move, self.monolingual)]
        return replace(self, train=train, hub=hub, given=given, vectors=vectors, monolingual=monolingual)

    def require_readable(self) -> None:
        """Read every file to its end, so that a fault in one is raised."""
        for given in self.given.values():
            given.rows()
        for corpus in self.train:
            for _ in corpus:
                pass


def _corpus(pattern: str, config: DataConfig, direction: Direction, cache: Path) -> Corpus:
    return Corpus.locate(pattern, direction, cache, config.encoding, config.columns)


def _files(patterns: list[str], kind: str, direction: Direction, cache: Path) -> list[File]:
    """{lang} is the target's code."""
    files = []
    for pattern in patterns:
        filled = pattern.replace("{pair}", str(direction))
        if not (found := find_files(filled, direction.target if "{lang}" in pattern else "", direction, cache)):
            raise InputError(f"found no {kind} {without_secrets(pattern)} for {direction}. Check the path.")
        files += found
    return files


def _from_hub(pattern: str, config: DataConfig, direction: Direction, cache: Path) -> list[Corpus]:
    """The hub is English, or else the first language that {lang} can stand for."""

    def located(hub: str) -> list[Corpus]:
        with suppress(InputError):
            return [_corpus(pattern, config, Direction(hub, code), cache) for code in direction]
        return []

    if any(subtags(code)[0] == "en" for code in direction):
        return []
    if (found := located("en")) or "{pair}" in pattern:
        return found
    first = min((fields.get("lang", "") for fields in files_by_placeholder(pattern).values()), default="")
    return located(first.replace("-", "_")) if first and subtags(first) not in map(subtags, direction) else []
