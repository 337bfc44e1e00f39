"""Decides each pair's fate: training, a held-out set, or the reason it is dropped.

It works on a few numbers for each pair, so a corpus never has to fit in memory. Every rule treats the
two sides alike, so a direction and its reverse make the same choices.
"""

from array import array
from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.identification import foreign_language
from nmt_core.data.text import fingerprint

Prints = NDArray[np.uint64]

HELD_OUT_SHARE = 0.025
LARGEST_HELD_OUT_SHARE = 0.1
SMALLEST_HELD_OUT_SET = 50
_SHORTEST_COPY = 12  # characters; a name or a number is rightly copied
_RATIO_SLACK = 10  # characters added to both sides, since ratios of short sentences mean little


class Fate(IntEnum):
    TRAIN = 0
    DEV = 1
    GATE = 2
    EMPTY_SIDE = 3
    TOO_LONG = 4
    LENGTH_RATIO = 5
    DUPLICATE = 6
    IN_HELD_OUT_SET = 7
    COPY_OF_SOURCE = 8
    WRONG_LANGUAGE = 9
    SWAPPED_SIDES = 10


KEPT = Fate.TRAIN, Fate.DEV, Fate.GATE
LARGEST_HELD_OUT_SETS = {Fate.DEV: 1000, Fate.GATE: 2000}


class Features(NamedTuple):
    lengths: NDArray[np.uint32]
    """[pairs, 2] in characters."""
    fingerprints: NDArray[np.uint64]
    """[pairs, 2]"""
    exact: NDArray[np.uint64]
    """A hash of both sides as they are."""
    faults: NDArray[np.uint8]
    """The Fate that a pair's languages give it."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, str]], languages: tuple[str | None, str | None]) -> "Features":
        """A side is identified only if its language is given."""
        lengths = array("I")
        fingerprints = array("Q")
        exact = array("Q")
        faults = bytearray()
        first, second = languages
        for source, target in pairs:
            lengths.extend((len(source), len(target)))
            fingerprints.extend((fingerprint(source), fingerprint(target)))
            exact.append(xxhash.xxh3_64_intdigest(f"{source}\n{target}".encode()))
            found = first and foreign_language(source, first), second and foreign_language(target, second)
            faults.append(
                0 if not any(found) else Fate.SWAPPED_SIDES if found == (second, first) else Fate.WRONG_LANGUAGE
            )
        return cls(
            np.asarray(lengths).reshape(-1, 2),
            np.asarray(fingerprints).reshape(-1, 2),
            np.asarray(exact),
            np.asarray(faults),
        )

    @property
    def is_copy(self) -> NDArray[np.bool]:
        return (self.fingerprints[:, 0] == self.fingerprints[:, 1]) & (self.lengths[:, 0] >= _SHORTEST_COPY)


def decide_fates(
    features: Features,
    direction: Direction,
    config: DataConfig,
    unseen: Prints,
    hold_out: Collection[Fate],
    links: Prints,
) -> NDArray[np.uint8]:
    """One Fate for each pair. `unseen` is the sets that the user gave, and `hold_out` names those to be made.

    `links` [N, 2] pair a hub language's sentences with their translations into these two languages.
    """
    lengths, fingerprints, exact, faults = features
    fates = np.full(len(lengths), Fate.TRAIN, np.uint8)

    def mark(chosen: NDArray[np.bool] | np.bool, fate: Fate) -> None:
        fates[chosen & (fates == Fate.TRAIN)] = fate

    mark(lengths.min(axis=1) == 0, Fate.EMPTY_SIDE)
    mark(lengths.max(axis=1) > config.max_characters, Fate.TOO_LONG)
    if np.mean(features.is_copy) < 0.5:  # or else copying is the task, as between two spellings of a language
        mark(features.is_copy, Fate.COPY_OF_SOURCE)
    for fate in (Fate.SWAPPED_SIDES, Fate.WRONG_LANGUAGE):
        mark(faults == fate, fate)
    if Fate.TRAIN in fates:
        typical = np.median(lengths[fates == Fate.TRAIN], axis=0)
        slack = _RATIO_SLACK * np.sqrt(typical / typical[::-1])  # less for a script that needs fewer characters
        ratios = np.log(lengths[:, 0] + slack[0]) - np.log(lengths[:, 1] + slack[1])
        usual = np.median(ratios[fates == Fate.TRAIN])
        mark(np.abs(ratios - usual) > np.log(config.max_ratio), Fate.LENGTH_RATIO)
    repeated = np.ones(len(fates), bool)
    repeated[np.unique(exact, return_index=True)[1]] = False
    if not (config.documents or config.vectors):  # in another context, the same pair is news
        mark(repeated, Fate.DUPLICATE)
    mark(any_among(fingerprints, unseen), Fate.IN_HELD_OUT_SET)

    keys, highest = _anchors(fingerprints, direction.index(_anchor_language(direction)), links)
    # dev takes the lowest hashes and gate the highest, so neither ever crosses into the other.
    for fate, nearest, farthest in ((Fate.DEV, keys, highest), (Fate.GATE, ~highest, ~keys)):
        if fate in hold_out and Fate.TRAIN in fates:
            threshold = _threshold(farthest[fates == Fate.TRAIN])
            mark(farthest <= threshold, fate)
            mark(nearest <= threshold, Fate.IN_HELD_OUT_SET)
    held_out = np.isin(fates, list(hold_out))
    mark(any_among(fingerprints, fingerprints[held_out]), Fate.IN_HELD_OUT_SET)
    for fate in hold_out:  # what a large corpus holds out beyond these sizes stays out of training too
        members = np.flatnonzero(fates == fate)
        ranked = members[np.argsort(keys[members], kind="stable")]
        fates[ranked[LARGEST_HELD_OUT_SETS[fate] :]] = Fate.IN_HELD_OUT_SET
    return fates


def any_among(rows: NDArray[np.uint64], values: NDArray[np.uint64]) -> NDArray[np.bool]:
    """np.isin would sort the whole corpus, in several copies."""
    ordered = np.sort(values, axis=None)
    if not len(ordered):
        return np.zeros(len(rows), bool)
    return (ordered.take(ordered.searchsorted(rows), mode="clip") == rows).any(axis=1)


def fingerprints_of(rows: Iterable[Sequence[str]]) -> Prints:
    return np.fromiter((fingerprint(text) for row in rows for text in row), np.uint64)


def _anchors(fingerprints: Prints, side: int, links: Prints) -> tuple[Prints, Prints]:
    """The lowest and highest hash among each pair's hub sentences, or else that of its own `side`.

    So all directions of a multi-way corpus hold out the same lines, whichever two languages they read.
    """
    own = fingerprints[:, side]
    if not len(links := links[~np.isin(links[:, 0], fingerprints)] if len(links) else links):
        return own, own
    hubs, translations = links[np.lexsort(links.T)].T
    first, end = (translations.searchsorted(fingerprints, edge) for edge in ("left", "right"))
    linked = first < end
    lowest = np.where(linked, hubs.take(first, mode="clip"), ~np.uint64(0)).min(1)
    highest = np.where(linked, hubs[end - 1], 0).max(1)
    return np.where(linked.any(1), lowest, own), np.where(linked.any(1), highest, own)


def _anchor_language(direction: Direction) -> str:
    """The side whose hash decides. English if it is there, so that all its directions agree."""
    return min(direction, key=lambda language: (language.lower() != "en", language))


def _threshold(ranks: NDArray[np.uint64]) -> int:
    """It never rises as a corpus grows, so a sentence that a champion trained on is never held out."""
    share = np.clip(SMALLEST_HELD_OUT_SET / len(ranks), HELD_OUT_SHARE, LARGEST_HELD_OUT_SHARE)
    return max(int(share * 2**64), int(ranks.min()))
