"""Reads a direction's training corpora once, and says what becomes of each pair and why."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nmt_core.data.check import Check, Example
from nmt_core.data.corpus import Corpus
from nmt_core.data.direction import Direction
from nmt_core.data.identification import is_known, prevailing, share_in
from nmt_core.data.languages import language_name, subtags
from nmt_core.data.selection import KEPT, Fate, Features, Prints, decide_fates, fingerprints_of
from nmt_core.data.shifts import find_shifts
from nmt_core.data.sources import Sources
from nmt_core.data.splits import Pair, read_pairs, write_rows
from nmt_core.errors import InputError

_EXAMPLES = 5
_EXAMPLE_CHARACTERS = 200
_LANGUAGE_SAMPLE = 1000
_LEAST_SHARE_IDENTIFIED = 0.3  # under it, the identifier does not know this language, or this way of writing it
_MOST_SHIFTS_NAMED = 5


class Inspection:
    """`everything` is a file to hold the pairs as read. `unseen` is the given sets, and `hold_out` those to make."""

    def __init__(self, sources: Sources, everything: Path, unseen: Collection[Sequence[str]], hold_out: list[Fate]):
        self._sources, self._everything = sources, everything
        self._readings = [corpus.reading() for corpus in sources.train]
        everything.touch()
        sizes = [
            write_rows(everything, corpus.read(reading), "a")
            for corpus, reading in zip(sources.train, self._readings, strict=True)
        ]
        self.bounds = [0, *accumulate(sizes)]
        """Where each corpus starts, and the last ends."""
        self._warnings: list[str] = []
        self._swapped = False
        direction, config = sources.direction, sources.config
        languages = self._identifiable(direction) if config.identify_languages else (None, None)
        features = Features.of(read_pairs(everything), languages)
        self.fates: NDArray[np.uint8] = decide_fates(
            features, direction, config, fingerprints_of(unseen), hold_out, _links(sources.hub if hold_out else [])
        )
        self._warn_of_shifts(features.lengths)
        if np.mean(features.is_copy) >= 0.5:
            self._warnings.append("most targets are copies of their source, so all of those were kept")

    def _identifiable(self, direction: Direction) -> tuple[str | None, str | None]:
        """The language of each side, if the identifier can be trusted with it."""
        wanted = [subtags(code)[0] for code in direction]
        everything, pooled = read_pairs(self._everything), list[Pair]()
        for corpus, size in zip(self._sources.train, np.diff(self.bounds).tolist(), strict=True):
            sample = list(islice(islice(everything, size), 0, None, 1 + size // _LANGUAGE_SAMPLE))
            pooled += sample
            found = [prevailing(side) for side in zip(*sample, strict=True)]
            if wanted[0] != wanted[1] and found == wanted[::-1]:
                self._swapped = True
                self._warnings.append(
                    f"{corpus.name}: the sides are swapped: its {direction.source} is {language_name(wanted[1])}, "
                    f"and its {direction.target} is {language_name(wanted[0])}"
                )
                continue
            for code, language, seen in zip(direction, wanted, found, strict=True):
                if seen not in (None, language) and is_known(language):
                    self._warnings.append(
                        f"{corpus.name}: wrong language? Its {code} looks like {language_name(seen or '')}"
                    )
        source, target = (
            language if share_in(side, language) >= _LEAST_SHARE_IDENTIFIED else None
            for side, language in zip(zip(*pooled, strict=True), wanted, strict=True)
        )
        return source, target

    def _warn_of_shifts(self, lengths: NDArray[np.uint32]) -> None:
        for corpus, start, end in zip(self._sources.train, self.bounds, self.bounds[1:], strict=False):
            self._warnings += [
                f"{corpus.name}: the alignment looks shifted from about pair {first:,} to {last:,}: lengths match the "
                f"target {abs(offset)} {'later' if offset > 0 else 'earlier'}. Look for a lost or added line there"
                for first, last, offset in find_shifts(lengths[start:end])[:_MOST_SHIFTS_NAMED]
            ]

    def check(self) -> Check:
        counts = np.bincount(self.fates, minlength=len(Fate))
        reasons = [fate for fate in Fate if fate not in KEPT]
        places = {fate: np.flatnonzero(self.fates == fate)[:_EXAMPLES].tolist() for fate in reasons if counts[fate]}
        examples = dict(self._examples({*chain.from_iterable(places.values())}))
        return Check(
            direction=str(self._sources.direction),
            read=len(self.fates),
            kept=sum(counts[fate] for fate in KEPT),
            dropped={fate.name.lower(): counts[fate] for fate in reasons},
            examples={fate.name.lower(): [examples[place] for place in own] for fate, own in places.items()},
            skipped=sum((reading.skipped for reading in self._readings), Counter[str]()),
            notes=[note for reading in self._readings for note in reading.notes],
            warnings=self._warnings,
            swapped=self._swapped,
        )

    def _examples(self, places: set[int]) -> Iterator[tuple[int, Example]]:
        with self._everything.open("rb") as lines:
            for place, line in enumerate(islice(lines, max(places, default=-1) + 1)):
                if place in places:
                    part = int(np.searchsorted(self.bounds, place, "right")) - 1
                    source, target = (side[:_EXAMPLE_CHARACTERS] for side in line[:-1].decode().split("\t"))
                    name, number = self._sources.train[part].name, place - self.bounds[part] + 1
                    yield place, Example(file=name, number=number, source=source, target=target)


def _links(hub: list[Corpus]) -> Prints:
    """A file that turns out not to have the hub's language links nothing."""
    found = [fingerprints_of([])]
    for corpus in hub:
        with suppress(InputError):
            found += [] if corpus.is_read_by_position() else [fingerprints_of(filter(all, corpus))]
    return np.concatenate(found).reshape(-1, 2)
