"""How well and how fast a translator does on a set of pairs."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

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
    translations: list[str]


def evaluate(translator: Translator, rows: Iterable[Row]) -> Evaluation:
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
        translations=translations,
    )


def _timed(translator: Translator, lines: list[str]) -> tuple[list[str], float]:
    start = time.perf_counter()
    return translator.translate(lines), time.perf_counter() - start
