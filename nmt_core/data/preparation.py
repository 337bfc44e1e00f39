"""Cleans and splits a direction's text. The result is cached by the content of the files it came from."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import chain, compress, filterfalse, pairwise
from pathlib import Path

import numpy as np

from nmt_core.data.check import Check
from nmt_core.data.context import read_vectors, stored_vectors, with_context, write_context, write_set
from nmt_core.data.inspection import Inspection
from nmt_core.data.prepared import SPLITS, Prepared, Summary
from nmt_core.data.selection import Fate
from nmt_core.data.sources import Sources
from nmt_core.data.splits import Row, read_rows
from nmt_core.data.text import fingerprint
from nmt_core.errors import InputError
from nmt_core.files import cached_folder, file_digest, value_digest

RULES_VERSION = 3  # raise it when the same files would be prepared differently
_NEEDED = "dev", "gate"


def check(sources: Sources) -> Check:
    """What preparation would drop, apart from the sets that it would hold out."""
    unseen = [row for given in sources.given.values() for row in given.rows()]
    with tempfile.TemporaryDirectory() as folder:
        return Inspection(sources, Path(folder, "read.tsv"), unseen, []).check()


def prepare(sources: Sources, cache: Path, needs: Iterable[str] = _NEEDED, trains: bool = True) -> Prepared:
    """Clean the training data, and hold out of it those sets in `needs` that the user did not give.

    Unless it `trains`, only the held-out sets are kept.
    """
    hold_out = _to_hold_out(sources, needs)
    folder = _folder(sources, cache, hold_out, trains)
    return Prepared(cached_folder(folder, lambda new: _fill(Prepared(new), sources, hold_out, trains)))


def is_prepared(sources: Sources, cache: Path, trains: bool) -> bool:
    return _folder(sources, cache, _to_hold_out(sources, _NEEDED), trains).exists()


def _to_hold_out(sources: Sources, needs: Iterable[str]) -> list[Fate]:
    return [Fate[split.upper()] for split in needs if split not in sources.given]


def _folder(sources: Sources, cache: Path, hold_out: list[Fate], trains: bool) -> Path:
    key = value_digest(
        RULES_VERSION,
        sources.direction,
        hold_out,
        trains,
        sources.config.model_dump(exclude={*SPLITS, "references", "tests", "vectors", "monolingual"}),
        [corpus.digest() for corpus in (*sources.train, *sources.hub)],
        [file_digest(file.path) for file in sources.vectors],
        {split: given.digest() for split, given in sources.given.items()},
    )
    return cache / "prepared" / key


def _fill(prepared: Prepared, sources: Sources, hold_out: list[Fate], trains: bool) -> None:
    given = {split: held_out.rows() for split, held_out in sources.given.items()}
    reads = sources.train and (trains or hold_out)
    if not sources.train and hold_out:
        given |= _halves(given["dev"], sources)
    splits = list(dict.fromkeys([*SPLITS, *given]))
    for split in splits:
        write_set(prepared.path(split), given.get(split, []))
    pairs = {split: len(given.get(split, [])) for split in splits}
    summary = Summary(direction=sources.direction, digest="", pairs=pairs, documents=sources.config.documents)
    report = Check(direction=str(sources.direction))
    if reads:
        report = _split(prepared, sources, list(chain(*given.values())), hold_out, trains, summary)
    sizes = {vectors.shape[1] for split in splits if (vectors := stored_vectors(prepared.path(split))) is not None}
    if len(sizes) > 1:
        raise InputError(
            f"data.vectors: their sizes differ from set to set ({sorted(sizes)}). Use one encoder for all."
        )
    summary.vector_size = max(sizes) if sizes and sources.vectors else 0
    files = [(path.name, file_digest(path)) for path in sorted(prepared.folder.iterdir())]
    summary.digest = value_digest(files, *summary.parts if summary.parts[1:] else ())
    prepared.finish(summary, report)


def _split(
    prepared: Prepared, sources: Sources, unseen: list[Row], hold_out: list[Fate], trains: bool, summary: Summary
) -> Check:
    """Write the parts of the training corpora that are kept, and count them in `summary`."""
    everything = prepared.path("read")
    inspection = Inspection(sources, everything, unseen, hold_out)
    fates = inspection.fates
    report = inspection.check()
    kept = [*[Fate.TRAIN] * trains, *hold_out]
    if report.swapped:
        raise InputError(f"{'; '.join(report.warnings)}. Swap them back, or set data.identify_languages=false.")
    with ExitStack() as stack, everything.open("rb") as lines:
        files = {int(fate): stack.enter_context(prepared.path(fate.name.lower()).open("wb")) for fate in kept}
        for fate, line in zip(fates.tobytes(), lines, strict=True):
            if fate in files:
                files[fate].write(line)
                summary.characters += 0 if fate else len(line.decode())

    summary.read, summary.dropped = len(fates), report.dropped
    summary.pairs |= {fate.name.lower(): int(np.count_nonzero(fates == fate)) for fate in kept}
    if not all(fate in fates for fate in kept):
        raise InputError(
            f"{sources.train[0].name}: too few pairs are left to train {sources.direction} "
            f"({summary.describe()}). Add data, and keep dev, gate and test apart from train."
        )
    for fate in kept if sources.config.documents or sources.vectors else ():
        rows = with_context(read_rows(everything), sources.config.documents, read_vectors(sources.vectors))
        own = (row[0] for row in compress(rows, fates == fate))
        write_context(prepared.path(fate.name.lower()), own, summary.pairs[fate.name.lower()])
    everything.unlink()
    if trains:
        sizes = [int(np.count_nonzero(fates[start:end] == Fate.TRAIN)) for start, end in pairwise(inspection.bounds)]
        weights = sources.config.weights
        summary.parts = list(zip(sizes, weights, strict=True)) if len(set(weights)) > 1 else [(sum(sizes), 1.0)]
    return report


def is_in_dev_half(row: Row) -> bool:
    return fingerprint(row[0]) % 2 == 0


def _halves(dev: list[Row], sources: Sources) -> dict[str, list[Row]]:
    """With no training text to take a gate from, dev gives up half."""
    halves = {"dev": [*filter(is_in_dev_half, dev)], "gate": [*filterfalse(is_in_dev_half, dev)]}
    if not all(halves.values()):
        raise InputError(f"{sources.direction} has too few dev pairs to take a gate from. Add some, or set data.gate.")
    return halves
