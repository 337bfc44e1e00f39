"""How well and how fast a translator does on a set of pairs."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from pydantic import Field

from nmt_core.data.direction import Direction
from nmt_core.data.identification import wrong_language_share
from nmt_core.data.splits import Row
from nmt_core.metrics import Scores, score

if TYPE_CHECKING:
    from nmt_core.translator import Translator

_LATENCY_SAMPLE = 9
_RUNS_TO_WARM_UP = {"cpu": 1, "cuda": 3}  # a GPU runs a shape eagerly, then captures it, and only then replays it


class Evaluation(Scores):
    sentences: int
    sentences_per_second: float
    latency_ms: float
    """The median time to translate one sentence alone."""
    wrong_language: float | None = None
    """For a model that knows several, the share of its translations that are in another than the one asked for."""
    translations: list[str]
    by_direction: dict[str, Scores] = Field(default_factory=dict)
    """If the figures are means over several."""


def evaluate(translator: Translator, rows: Iterable[Row], identifies: bool = True) -> Evaluation:
    rows = list(rows)
    sources = [row[0] for row in rows]
    by_length = sorted(sources, key=len)
    typical = [by_length[len(sources) * (place + 1) // (_LATENCY_SAMPLE + 1)] for place in range(_LATENCY_SAMPLE)]
    runs = _RUNS_TO_WARM_UP[translator.system.device.type]
    latencies = [min(_timed(translator, [line])[1] for _ in range(runs)) for line in typical]
    translations, seconds = _timed(translator, sources)
    return Evaluation(
        **score(translations, rows, translator.direction.target).model_dump(),
        sentences=len(sources),
        sentences_per_second=len(sources) / seconds,
        latency_ms=1000 * statistics.median(latencies),
        wrong_language=wrong_language_share(
            translations, [row[1] for row in rows], translator.direction.target, translator.languages * identifies
        ),
        translations=translations,
    )


def mean_of(each: Mapping[Direction, Evaluation]) -> Evaluation:
    """The signatures and translations are the first direction's."""
    first, *others = each.values()
    if not others:
        return first
    means = {
        name: statistics.fmean(getattr(one, name) for one in each.values())
        for name in ("bleu", "chrf", "sentences_per_second", "latency_ms")
    }
    scores = {str(direction): Scores(**one.model_dump()) for direction, one in each.items()}
    sentences = sum(one.sentences for one in each.values())
    return first.model_copy(update={**means, "sentences": sentences, "by_direction": scores})


def _timed(translator: Translator, lines: list[str]) -> tuple[list[str], float]:
    start = time.perf_counter()
    return translator.translate(lines), time.perf_counter() - start
