"""Training text that a model makes: a teacher's translations, or sources for monolingual text. Both are cached."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from itertools import tee
from pathlib import Path

from nmt_core.data.context import read_set
from nmt_core.data.lines import file_lines
from nmt_core.data.prepared import Prepared, Summary
from nmt_core.data.selection import fingerprints_of
from nmt_core.data.sources import Sources
from nmt_core.data.splits import Pair, write_rows
from nmt_core.data.text import fingerprint, normalise
from nmt_core.errors import InputError
from nmt_core.files import cached_folder, file_digest, value_digest

Translate = Callable[[Iterable[str]], Iterator[str]]


def distilled(prepared: Prepared, teacher: str, translate: Translate) -> Prepared:
    """With each training target replaced by the teacher's translation (Kim and Rush, 2016). `teacher` is its digest."""

    def fill(new: Prepared, summary: Summary) -> None:
        pairs = _translated((row[0] for row in read_set(prepared.path("train"))), translate)
        write_rows(new.path("train"), pairs)

    return _derived(prepared, fill, "distilled", teacher)


def back_translated(prepared: Prepared, sources: Sources, model: str, translate: Translate) -> Prepared:
    """With the monolingual text as further targets, and its translations as their sources (Sennrich et al., 2016)."""

    def fill(new: Prepared, summary: Summary) -> None:
        unseen = (row for split in summary.pairs if split != "train" for row in prepared.rows(split))
        held_out = set(fingerprints_of(unseen).tolist())
        known = held_out | {fingerprint(pair.target) for pair in prepared.pairs("train")}
        made = _translated(_new_lines(sources, known), translate)
        pairs = (Pair(source, target) for target, source in made if fingerprint(source) not in held_out)
        if not (count := write_rows(new.path("train"), pairs, "a")):
            raise InputError(
                f"{sources.monolingual[0].name} has no line that is new to {summary.direction}. Remove it."
            )
        summary.back_translated = bool(summary.parts)  # with no real pairs, there is nothing to tell them from
        summary.parts.append((count, 1.0))
        summary.pairs["train"] += count

    if prepared.summary.vector_size:
        raise InputError("data.monolingual cannot be used with data.vectors. Remove one of them.")
    return _derived(prepared, fill, "back-translated", model, [file_digest(file.path) for file in sources.monolingual])


def _new_lines(sources: Sources, known: set[int]) -> Iterator[str]:
    for file in sources.monolingual:
        for line in map(normalise, file_lines(file.path, file.name, sources.config.encoding)):
            if line and len(line) <= sources.config.max_characters and (key := fingerprint(line)) not in known:
                known.add(key)
                yield line


def _translated(lines: Iterable[str], translate: Translate) -> Iterator[Pair]:
    kept, shown = tee(lines)
    return (Pair(line, normalise(translation)) for line, translation in zip(kept, translate(shown), strict=True))


def _derived(prepared: Prepared, fill: Callable[[Prepared, Summary], None], *recipe: object) -> Prepared:
    """Its digest is that of the recipe, since another machine's rounding could change a translation."""
    summary = prepared.summary.model_copy(update={"digest": value_digest(prepared.summary.digest, recipe)}, deep=True)

    def make(folder: Path) -> None:
        for path in filter(Path.is_file, prepared.folder.glob("[!.]*")):
            shutil.copy(path, folder)
        fill(new := Prepared(folder), summary)
        summary.characters = sum(len(source) + len(target) + 2 for source, target in new.pairs("train"))
        new.finish(summary, prepared.check)

    return Prepared(cached_folder(prepared.folder.with_name(summary.digest), make))
