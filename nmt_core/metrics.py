"""Corpus scores and their significance, all from sacreBLEU."""

import logging
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.significance import PairedTest

_RESAMPLES = 1000
# sacreBLEU's own choices for Japanese and Korean need MeCab, and it has none for the other scripts here.
_TOKENISERS = {"zh": "zh"} | dict.fromkeys(("ja", "th", "km", "lo", "my", "bo"), "char")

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


def bleu_metric(language: str, references: Sequence[str] | None = None) -> BLEU:
    """BLEU with the tokeniser for a target language. `references` are counted once, for repeated use."""
    tokeniser = _TOKENISERS.get(language.lower().partition("_")[0], "13a")
    return BLEU(tokenize=tokeniser, force=True, references=[references] if references else None)


def score(translations: Sequence[str], references: Sequence[str], language: str) -> Scores:
    bleu, chrf = bleu_metric(language), CHRF()
    return Scores(
        bleu=bleu.corpus_score(translations, [references]).score,
        chrf=chrf.corpus_score(translations, [references]).score,
        bleu_signature=str(bleu.get_signature()),
        chrf_signature=str(chrf.get_signature()),
    )


def compare(
    challenger: Sequence[str],
    baseline: Sequence[str],
    references: Sequence[str],
    language: str,
    significance: float = 0.05,
) -> Comparison:
    """sacreBLEU's paired bootstrap (Koehn, 2004), and the interval of the gain, which it does not give."""
    metric = bleu_metric(language)
    systems = [("baseline", baseline), ("challenger", challenger)]
    _, results = PairedTest(systems, {"BLEU": metric}, [references], test_type="bs", n_samples=_RESAMPLES)()
    old, new = results["BLEU"]
    assert not isinstance(old, str) and not isinstance(new, str)

    size = len(references)
    draws = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), _RESAMPLES).astype(float)
    resampled = [_resampled_bleu(metric, lines, references, draws) for lines in (challenger, baseline)]
    low, high = np.quantile(resampled[0] - resampled[1], [significance / 2, 1 - significance / 2])
    gain = new.score - old.score
    return Comparison(gain=gain, p_value=new.p_value if gain else 1.0, interval=(low, high))


def sentence_chrf(translation: str, reference: str) -> float:
    return CHRF().sentence_score(translation, [reference]).score


def _resampled_bleu(
    metric: BLEU, translations: Sequence[str], references: Sequence[str], draws: np.ndarray
) -> np.ndarray:
    """Corpus BLEU for each row of `draws`, which counts how often each sentence was drawn."""
    each = (metric.corpus_score([line], [[wanted]]) for line, wanted in zip(translations, references, strict=True))
    statistics = np.array([[one.sys_len, one.ref_len, *one.counts, *one.totals] for one in each], float)
    return np.array(
        [
            BLEU.compute_bleu(row[2:6], row[6:], row[0], row[1], smooth_method="exp").score
            for row in (draws @ statistics).astype(int).tolist()
        ]
    )
