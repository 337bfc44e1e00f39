"""Which language a text is in. CLD2 screens it at a few microseconds, and langid.py gives a second opinion."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pycld2

from nmt_core.data.languages import subtags

_SHORTEST = 20  # characters; under this, names and loan words decide
_MARGIN = 30.0  # by which another language must be likelier, in nats
_CLEAR_LEAD = 1.0
_FEWEST_VOTES = 3


def guess(text: str) -> str | None:
    """None if it is unsure."""
    try:
        is_reliable, _, ((_, code, share, _), *_) = pycld2.detect(text, isPlainText=True)
    except pycld2.error:  # it refuses unassigned characters
        return None
    return subtags(code)[0] if is_reliable and share >= 90 else None


def is_known(language: str) -> bool:
    return any(subtags(code)[0] == language and name in pycld2.DETECTED_LANGUAGES for name, code in pycld2.LANGUAGES)


def share_in(sentences: Iterable[str], language: str) -> float:
    """Of those that can be told."""
    votes = Counter(filter(None, map(guess, sentences)))
    return votes[language] / (votes.total() or 1)


def prevailing(sentences: Iterable[str]) -> str | None:
    """The language of a clear majority of those that can be told."""
    votes = Counter(filter(None, map(guess, sentences)))
    ((language, count),) = votes.most_common(1) or [("", 0)]
    return language if count >= max(_FEWEST_VOTES, 0.6 * votes.total()) else None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)


def _log_likelihoods(text: str) -> dict[str, float]:
    return {subtags(code)[0]: score for code, score in reversed(_identifier().rank(text))}


def foreign_language(text: str, language: str) -> str | None:
    """The language that both identifiers are sure `text` is in, if that is not `language`."""
    if len(text) < _SHORTEST or (other := guess(text)) in (None, language):
        return None
    scores = _log_likelihoods(text.lower())
    agrees = language in scores and other == max(scores, key=scores.__getitem__)
    return other if other and agrees and scores[other] - scores[language] > _MARGIN else None


def likeliest(text: str, codes: Sequence[str]) -> tuple[str, float]:
    """The likeliest of these codes, and its probability among them."""
    known = _log_likelihoods(text.lower())
    scores = np.array([known.get(subtags(code)[0], min(known.values())) for code in codes])
    return codes[int(scores.argmax())], float(1 / np.exp(scores - scores.max()).sum())


def wrong_language_share(
    translations: Sequence[str], references: Sequence[str], target: str, languages: Sequence[str]
) -> float | None:
    """Of the translations whose reference is recognised, those that are likelier in another of the `languages`.

    Short sentences are often ambiguous, so the other language has to lead by a margin. None if it cannot be told.
    """
    own = subtags(target)[0]
    others = {subtags(code)[0] for code in languages} - {subtags(target)[0]}

    def lead(text: str) -> float:
        scores = _log_likelihoods(text.lower())
        return scores.get(own, -np.inf) - max((scores[code] for code in others if code in scores), default=np.inf)

    pairs = zip(translations, references, strict=True) if others else ()
    verdicts = [lead(translation) < -_CLEAR_LEAD for translation, reference in pairs if lead(reference) > _CLEAR_LEAD]
    return sum(verdicts) / len(verdicts) if verdicts else None
