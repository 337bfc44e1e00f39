"""Corpus scores and their significance, all from sacreBLEU."""

import copy
import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from pydantic import BaseModel
from sacrebleu.metrics.base import Metric
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.significance import PairedTest

from nmt_core.config import Objective
from nmt_core.data.languages import subtags
from nmt_core.data.splits import Row

_RESAMPLES = 1000
# The first three are sacreBLEU's own choices. It has none for the other scripts without spaces.
_TOKENISERS = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab", "yue": "zh"} | dict.fromkeys(
    ("th", "km", "lo", "my", "bo", "dz"), "char"
)
NAMES: dict[Objective, str] = {"bleu": "BLEU", "chrf": "chrF"}

logging.getLogger("sacrebleu").setLevel(logging.WARNING)


class Scores(BaseModel):
    bleu: float
    chrf: float
    bleu_signature: str
    chrf_signature: str


class Comparison(BaseModel):
    """A challenger against a baseline on the same sentences."""

    gain: float
    p_value: float
    interval: tuple[float, float]
    """Of the gain, at confidence 1 - significance."""


def _references(rows: Sequence[Row]) -> list[Any]:
    """A list for each reference. Past the first, a blank one is absent."""
    _, first, *others = zip(*rows, strict=True)
    return [first, *([line or None for line in lines] for lines in others)]


def metric(objective: Objective, language: str, rows: Sequence[Row] = ()) -> Metric:
    """For a target language. The references in `rows` are counted once, for repeated use."""
    references = _references(rows) if rows else None
    if objective == "chrf":
        return CHRF(references=references)
    bleu = copy.copy(_bleu(_TOKENISERS.get(subtags(language)[0], "13a")))
    bleu._ref_cache = bleu._cache_references(references) if references else None
    return bleu


@cache
def _bleu(tokeniser: str) -> BLEU:
    """sacreBLEU's caches keep every tokeniser alive, and each of MeCab's maps its dictionary anew."""
    return BLEU(tokenize=tokeniser, force=True)


def score(translations: Sequence[str], rows: Sequence[Row], language: str) -> Scores:
    bleu, chrf = metric("bleu", language, rows), metric("chrf", language, rows)
    return Scores(
        bleu=bleu.corpus_score(translations, None).score,
        chrf=chrf.corpus_score(translations, None).score,
        bleu_signature=str(bleu.get_signature()),
        chrf_signature=str(chrf.get_signature()),
    )


def compare(
    challenger: Sequence[str],
    baseline: Sequence[str],
    rows: Sequence[Row],
    language: str,
    significance: float = 0.05,
    objective: Objective = "bleu",
) -> Comparison:
    """sacreBLEU's paired bootstrap (Koehn, 2004), and the interval of the gain, which it does not give."""
    scorer = metric(objective, language, rows)
    systems = [("baseline", baseline), ("challenger", challenger)]
    _, results = PairedTest(systems, {objective: scorer}, _references(rows), test_type="bs", n_samples=_RESAMPLES)()
    old, new = list(results.values())[-1]
    assert not isinstance(old, str) and not isinstance(new, str)

    draws = np.random.default_rng(0).multinomial(len(rows), np.full(len(rows), 1 / len(rows)), _RESAMPLES).astype(float)
    gains = _resampled(scorer, challenger, draws) - _resampled(scorer, baseline, draws)
    low, high = np.quantile(gains, [significance / 2, 1 - significance / 2])
    gain = new.score - old.score
    return Comparison(gain=gain, p_value=new.p_value if gain else 1.0, interval=(low, high))


def sentence_chrf(translation: str, reference: str) -> float:
    return CHRF().sentence_score(translation, [reference]).score


def _resampled(scorer: Metric, translations: Sequence[str], draws: np.ndarray) -> np.ndarray:
    """The corpus score for each row of `draws`, which counts how often each sentence was drawn."""
    statistics = np.array(scorer._extract_corpus_statistics(translations, None), float)  # as its own tests do
    return np.array([scorer._compute_score_from_stats(row).score for row in (draws @ statistics).astype(int).tolist()])
