"""How well and how fast a translator does on a set of pairs."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from nmt_core.data.corpus import Pair
from nmt_core.metrics import Scores, score

if TYPE_CHECKING:
    from nmt_core.translator import Translator

_LATENCY_SAMPLE = 9


class Evaluation(Scores):
    sentences: int
    sentences_per_second: float
    latency_ms: float
    """The median time to translate one sentence alone."""
    translations: list[str]


def evaluate(translator: Translator, pairs: Iterable[Pair]) -> Evaluation:
    sources, references = zip(*pairs, strict=True)
    translations, seconds = _timed(translator, list(sources))
    by_length = sorted(sources, key=len)
    typical = [by_length[len(sources) * (place + 1) // (_LATENCY_SAMPLE + 1)] for place in range(_LATENCY_SAMPLE)]
    return Evaluation(
        **score(translations, references, translator.direction.target).model_dump(),
        sentences=len(sources),
        sentences_per_second=len(sources) / seconds,
        latency_ms=1000 * statistics.median(_timed(translator, [line])[1] for line in typical),
        translations=translations,
    )


def _timed(translator: Translator, lines: list[str]) -> tuple[list[str], float]:
    start = time.perf_counter()
    return translator.translate(lines), time.perf_counter() - start
