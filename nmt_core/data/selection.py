"""Decides each pair's fate: training, a held-out set, or the reason it is dropped.

It works on a few numbers for each pair, so a corpus never has to fit in memory. Every rule treats the
two sides alike, so a direction and its reverse make the same choices.
"""

from array import array
from collections.abc import Collection, Iterable
from enum import IntEnum

import numpy as np
import xxhash
from numpy.typing import NDArray

from nmt_core.config import DataConfig
from nmt_core.data.corpus import Pair
from nmt_core.data.direction import Direction
from nmt_core.data.text import fingerprint

HELD_OUT_SHARE = 0.025
LARGEST_HELD_OUT_SHARE = 0.1
SMALLEST_HELD_OUT_SET = 50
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


LARGEST_HELD_OUT_SETS = {Fate.DEV: 1000, Fate.GATE: 2000}


def decide_fates(
    pairs: Iterable[Pair],
    direction: Direction,
    config: DataConfig,
    unseen: Collection[Pair],
    hold_out: Collection[Fate],
) -> NDArray[np.uint8]:
    """One Fate for each pair. `unseen` is the sets the user gave; `hold_out` names those to be made."""
    features = _features(pairs)
    lengths, fingerprints, exact = features[:, :2].astype(np.int64), features[:, 2:4], features[:, 4]
    fates = np.full(len(features), Fate.TRAIN, np.uint8)

    def mark(chosen: NDArray[np.bool] | np.bool, fate: Fate) -> None:
        fates[chosen & (fates == Fate.TRAIN)] = fate

    mark(lengths.min(axis=1) == 0, Fate.EMPTY_SIDE)
    mark(lengths.max(axis=1) > config.max_characters, Fate.TOO_LONG)
    if Fate.TRAIN in fates:
        ratios = np.log(lengths[:, 0] + _RATIO_SLACK) - np.log(lengths[:, 1] + _RATIO_SLACK)
        usual = np.median(ratios[fates == Fate.TRAIN])
        mark(np.abs(ratios - usual) > np.log(config.max_ratio), Fate.LENGTH_RATIO)
    repeated = np.ones(len(fates), bool)
    repeated[np.unique(exact, return_index=True)[1]] = False
    mark(repeated, Fate.DUPLICATE)
    mark(np.isin(fingerprints, _features(unseen)[:, 2:4]).any(axis=1), Fate.IN_HELD_OUT_SET)

    keys = fingerprints[:, direction.index(_anchor_language(direction))]
    # dev takes the lowest hashes and gate the highest, so neither ever crosses into the other.
    for fate, ranks in ((Fate.DEV, keys), (Fate.GATE, ~keys)):
        if fate in hold_out and Fate.TRAIN in fates:
            mark(ranks <= _threshold(ranks[fates == Fate.TRAIN]), fate)
    held_out = np.isin(fates, list(hold_out))
    mark(np.isin(fingerprints, fingerprints[held_out]).any(axis=1), Fate.IN_HELD_OUT_SET)
    for fate in hold_out:  # what a large corpus holds out beyond these sizes stays out of training too
        members = np.flatnonzero(fates == fate)
        ranked = members[np.argsort(keys[members], kind="stable")]
        fates[ranked[LARGEST_HELD_OUT_SETS[fate] :]] = Fate.IN_HELD_OUT_SET
    return fates


def _features(pairs: Iterable[Pair]) -> NDArray[np.uint64]:
    """For each pair: both lengths, both fingerprints, and a hash of the exact text."""
    numbers = array("Q")
    for source, target in pairs:
        exact = xxhash.xxh3_64_intdigest(f"{source}\n{target}".encode())
        numbers.extend((len(source), len(target), fingerprint(source), fingerprint(target), exact))
    return np.frombuffer(numbers, np.uint64).reshape(-1, 5)


def _anchor_language(direction: Direction) -> str:
    """The side whose hash decides. English if it is there, so that all its directions agree."""
    return min(direction, key=lambda language: (language.lower() != "en", language))


def _threshold(ranks: NDArray[np.uint64]) -> int:
    """It never rises as a corpus grows, so a sentence that a champion trained on is never held out."""
    share = np.clip(SMALLEST_HELD_OUT_SET / len(ranks), HELD_OUT_SHARE, LARGEST_HELD_OUT_SHARE)
    return max(int(share * 2**64), int(ranks.min()))
