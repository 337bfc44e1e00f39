"""The text of many directions, for one multilingual model. Each file's sentences are kept once.

A direction is two columns of sentences and a bit for each row, so 51 languages cost 51 columns and not 2,550 corpora.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from nmt_core.data.check import Check
from nmt_core.data.corpus import Corpus
from nmt_core.data.direction import MULTILINGUAL, Direction
from nmt_core.data.preparation import RULES_VERSION, is_in_dev_half
from nmt_core.data.prepared import SPLITS, Prepared, Summary
from nmt_core.data.selection import Fate, Features, Prints, any_among, decide_fates, fingerprints_of
from nmt_core.data.sources import Sources
from nmt_core.data.splits import Row, read_rows, write_rows
from nmt_core.errors import InputError
from nmt_core.files import cached_folder, file_digest, value_digest

_MOST_DEV_DIRECTIONS = 40
_DEV_SENTENCES = 4000  # in all; each direction is scored on its whole dev set when it holds its contest


class Link(BaseModel):
    """One training corpus of one direction."""

    direction: Direction
    columns: tuple[int, int]
    pairs: int
    weight: float


class Layout(BaseModel):
    links: list[Link]
    languages: dict[int, str]
    """Of each column that is trained on."""
    dev: list[Direction]


@dataclass(frozen=True)
class Pool(Prepared):
    @cached_property
    def layout(self) -> Layout:
        return Layout.model_validate_json((self.folder / "layout.json").read_bytes())

    @property
    def languages(self) -> list[str]:
        return sorted({*self.layout.languages.values()})

    def column(self, number: int) -> Iterator[str]:
        return (row[0] for row in read_rows(self.path(f"column.{number}")))

    def kept_rows(self) -> list[NDArray[np.uint8]]:
        """For each link, a bit for each row that it trains on."""
        with np.load(self.folder / "kept.npz") as file:
            return np.split(file["bits"], file["ends"][:-1])

    def dev_sets(self) -> dict[Direction, list[Row]]:
        return {direction: self.rows(f"dev.{direction}") for direction in self.layout.dev}


class _Column(NamedTuple):
    number: int
    language: str
    lengths: NDArray[np.uint32]
    fingerprints: Prints
    exact: Prints


class _Reader:
    """Reads a corpus only if one of its sides is new."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._columns = dict[Hashable, _Column]()
        self.count = 0

    def sides(self, corpus: Corpus) -> tuple[_Column, _Column]:
        keys = [self._key(corpus, side) for side in (0, 1)]
        known = [self._columns.get(key) for key in keys]
        if not (known[0] and known[1] and len(known[0].lengths) == len(known[1].lengths)):
            write_rows(read := self._pool.path("read"), corpus)
            for side, (key, language) in enumerate(zip(keys, corpus.direction, strict=True)):
                path = self._pool.path(f"column.{self.count}")
                size = write_rows(path, ([row[side]] for row in read_rows(read)))
                if key not in self._columns or len(self._columns[key].lengths) != size:
                    lengths, prints, exact, _ = Features.of(((row[0], "") for row in read_rows(path)), (None, None))
                    self._columns[key] = _Column(self.count, language, lengths[:, 0], prints[:, 0], exact)
                self.count += 1
        return self._columns[keys[0]], self._columns[keys[1]]

    def features(self, corpus: Corpus) -> Features:
        source, target = self.sides(corpus)
        lengths, prints = (np.stack([source[field], target[field]], axis=1) for field in (2, 3))
        return Features(lengths, prints, source.exact * 3 + target.exact, np.zeros(len(lengths), np.uint8))

    def links(self, hub: Sequence[Corpus]) -> Prints:
        found = [np.zeros((0, 2), np.uint64)]
        for corpus in hub:
            with suppress(InputError):
                if len(corpus.parts[0]) > 1 or not corpus.is_read_by_position():
                    features = self.features(corpus)
                    found.append(features.fingerprints[features.lengths.all(1)])
        return np.concatenate(found)

    def rows(self, corpus: Corpus, chosen: NDArray[np.bool] | None = None) -> list[Row]:
        rows = zip(*(self._pool.column(side.number) for side in self.sides(corpus)), strict=True)
        return list(rows if chosen is None else compress(rows, chosen))

    @staticmethod
    def _key(corpus: Corpus, side: int) -> Hashable:
        """Which rows a file with several languages gives depends on both of them."""
        own_files = len(corpus.parts[0]) > 1
        partner = None if own_files else corpus.direction[1 - side]
        return tuple(part[side * own_files].path for part in corpus.parts), corpus.direction[side], partner


def prepare_pool(trained: Sequence[Sources], untrained: Sequence[Sources], cache_folder: Path) -> Pool:
    """A sentence that any of these directions holds out is trained on in none."""
    digest = cache(file_digest)

    def identity(sources: Sources) -> object:
        corpora = [*sources.corpora, *sources.hub]
        files = [digest(file.path) for corpus in corpora for part in corpus.parts for file in part]
        rules = sources.config.model_dump(include={"weights", "columns", "encoding", "max_characters", "max_ratio"})
        return sources.direction, [*sources.given], files, rules

    key = value_digest(RULES_VERSION, [*map(identity, trained)], [*map(identity, untrained)])
    return Pool(cached_folder(cache_folder / "prepared" / key, lambda new: _fill(Pool(new), trained, untrained, key)))


def _fill(pool: Pool, trained: Sequence[Sources], untrained: Sequence[Sources], digest: str) -> None:
    reader = _Reader(pool)
    everyone = [*trained, *untrained]
    trains = {sources.direction for sources in trained}
    languages = {code for direction in trains for code in direction}
    served = [sources.direction for sources in everyone if languages.issuperset(sources.direction)]
    scored = sorted(served, key=value_digest)[:_MOST_DEV_DIRECTIONS]
    unseen, candidates, dev_pairs = set[int](), [], 0
    seen_columns = set[int]()
    for sources in everyone:
        hold_out = [fate for fate in (Fate.DEV, Fate.GATE) if fate.name.lower() not in sources.given]
        for column in (side for given in sources.given.values() for side in reader.sides(given.corpus)):
            unseen.update(() if column.number in seen_columns else column.fingerprints.tolist())
            seen_columns.add(column.number)
        is_scored, links = sources.direction in scored, reader.links(sources.hub)
        dev = reader.rows(sources.given["dev"].corpus) if is_scored and "dev" in sources.given else []
        if not sources.train and "gate" not in sources.given:
            dev = [row for row in dev if is_in_dev_half(row)]
        for corpus, weight in zip(sources.train, sources.config.weights or [1] * len(sources.train), strict=True):
            features = reader.features(corpus)
            fates = decide_fates(features, sources.direction, sources.config, fingerprints_of([]), hold_out, links)
            unseen.update(features.fingerprints[np.isin(fates, [*hold_out, Fate.IN_HELD_OUT_SET])].ravel().tolist())
            dev += reader.rows(corpus, fates == Fate.DEV) if is_scored and Fate.DEV in hold_out else []
            if sources.direction in trains:
                candidates.append((sources.direction, reader.sides(corpus), np.packbits(fates == Fate.TRAIN), weight))
        if is_scored:
            sample = islice(dev, 0, None, -(-len(dev) * len(scored) // _DEV_SENTENCES) or 1)
            dev_pairs += write_rows(pool.path(f"dev.{sources.direction}"), sample)

    columns = {column.number: column for _, sides, _, _ in candidates for column in sides}
    prints = np.fromiter(unseen, np.uint64)
    free = {number: np.packbits(~any_among(column.fingerprints[:, None], prints)) for number, column in columns.items()}
    kept = [bits & free[source.number] & free[target.number] for _, (source, target), bits, _ in candidates]
    layout = Layout(
        links=[
            Link(
                direction=direction,
                columns=(source.number, target.number),
                pairs=np.bitwise_count(bits).sum(),
                weight=weight,
            )
            for (direction, (source, target), _, weight), bits in zip(candidates, kept, strict=True)
        ],
        languages={number: column.language for number, column in columns.items()},
        dev=sorted(scored),
    )
    _finish(pool, layout, kept, columns, digest, dev_pairs)
    for name in ["read", *(f"column.{number}" for number in range(reader.count) if number not in columns)]:
        pool.path(name).unlink()


def _finish(
    pool: Pool, layout: Layout, kept: list[NDArray[np.uint8]], columns: dict[int, _Column], digest: str, dev_pairs: int
) -> None:
    pairs = sum(link.pairs for link in layout.links)
    if not pairs:
        raise InputError("multilingual: no direction has training pairs left. Add data, or remove that section.")
    np.savez(pool.folder / "kept.npz", bits=np.concatenate(kept), ends=np.cumsum([*map(len, kept)]))
    (pool.folder / "layout.json").write_text(layout.model_dump_json())
    read = sum(len(columns[link.columns[0]].lengths) for link in layout.links)
    summary = Summary(
        direction=MULTILINGUAL,
        digest=digest,
        read=read,
        pairs=dict.fromkeys(SPLITS, 0) | {"train": pairs, "dev": dev_pairs},
        characters=round(
            sum(link.pairs * columns[side].lengths.mean() for link in layout.links for side in link.columns)
        ),
        distinct_characters=sum(int(column.lengths.sum()) for column in columns.values()),
    )
    note = f"{len({link.direction for link in layout.links})} directions share {len(columns)} columns of text"
    pool.finish(summary, Check(direction=str(MULTILINGUAL), read=read, kept=pairs, notes=[note]))
