"""Cleans and splits a direction's text. The result is cached by the content of the files it came from."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from nmt_core.data.check import Check
from nmt_core.data.inspection import Inspection
from nmt_core.data.prepared import SPLITS, Prepared, Summary
from nmt_core.data.selection import Fate
from nmt_core.data.sources import Sources
from nmt_core.data.splits import write_rows
from nmt_core.errors import InputError
from nmt_core.files import cached_folder, file_digest, value_digest

_RULES_VERSION = 2  # raise it when the same files would be prepared differently


def check(sources: Sources) -> Check:
    """What preparation would drop, apart from the sets that it would hold out."""
    unseen = [row for given in sources.given.values() for row in given.rows()]
    with tempfile.TemporaryDirectory() as folder:
        return Inspection(sources, Path(folder, "read.tsv"), unseen, []).check()


def prepare(sources: Sources, cache: Path, needs: Iterable[str] = ("dev", "gate")) -> Prepared:
    """Clean the training data, and hold out of it those sets in `needs` that the user did not give."""
    hold_out = [Fate[split.upper()] for split in needs if split not in sources.given]
    key = value_digest(
        _RULES_VERSION,
        sources.direction,
        hold_out,
        sources.config.model_dump(exclude={*SPLITS, "references"}),
        [corpus.digest() for corpus in sources.train],
        {split: given.digest() for split, given in sources.given.items()},
    )
    return Prepared(cached_folder(cache / "prepared" / key, lambda new: _fill(new, sources, hold_out)))


def _fill(folder: Path, sources: Sources, hold_out: list[Fate]) -> None:
    prepared, everything = Prepared(folder), folder / "read.tsv"
    given = {split: held_out.rows() for split, held_out in sources.given.items()}
    for split in SPLITS:
        write_rows(prepared.path(split), given.get(split, []))
    inspection = Inspection(sources, everything, list(chain.from_iterable(given.values())), hold_out)
    fates, report, kept = inspection.fates, inspection.check(), (Fate.TRAIN, *hold_out)
    if report.swapped:
        raise InputError(f"{'; '.join(report.warnings)}. Swap them back, or set data.identify_languages=false.")

    characters = 0
    with ExitStack() as stack, everything.open("rb") as lines:
        files = {int(fate): stack.enter_context(prepared.path(fate.name.lower()).open("wb")) for fate in kept}
        for fate, line in zip(fates.tobytes(), lines, strict=True):
            if fate in files:
                files[fate].write(line)
                characters += 0 if fate else len(line.decode())
    everything.unlink()

    counts = {fate.name.lower(): np.count_nonzero(fates == fate) for fate in kept}
    sizes = [int(np.count_nonzero(fates[start:end] == Fate.TRAIN)) for start, end in pairwise(inspection.bounds)]
    weights = sources.config.weights
    parts = list(zip(sizes, weights, strict=True)) if len(set(weights)) > 1 else [(sum(sizes), 1.0)]
    summary = Summary(
        direction=sources.direction,
        digest=value_digest([file_digest(prepared.path(split)) for split in SPLITS], *parts if parts[1:] else ()),
        read=len(fates),
        pairs={split: len(given.get(split, [])) + counts.get(split, 0) for split in SPLITS},
        dropped=report.dropped,
        characters=characters,
        parts=parts,
    )
    if not all(counts.values()):
        raise InputError(
            f"{sources.train[0].name}: too few pairs are left to train {sources.direction} "
            f"({summary.describe()}). Add data, and keep dev, gate and test apart from train."
        )
    (folder / "check.json").write_text(report.model_dump_json(indent=2), encoding="utf-8")
    (folder / "summary.json").write_text(summary.model_dump_json(indent=2))
