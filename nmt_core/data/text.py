"""The two normal forms of a sentence: the one models see, and the one that detects overlap."""

import re
import unicodedata

import regex
import xxhash

UNSPACED_LETTER = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
"""Of the scripts that put no spaces between words."""
SPACED_LETTER = rf"[\w--{UNSPACED_LETTER}]"
"""Of all other scripts, or a digit. It needs the flag regex.V1."""
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ufeff\ud800-\udfff]")
_PUNCTUATION_AND_SPACE = regex.compile(r"[\p{P}\p{Z}]+")


def normalise(text: str) -> str:
    """Composed accents, single spaces and no control characters. The result is always one line."""
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", text).split()))


def fingerprint(sentence: str) -> int:
    """A 64-bit hash of a normalised sentence that ignores case, spacing and punctuation."""
    return xxhash.xxh3_64_intdigest((_PUNCTUATION_AND_SPACE.sub("", sentence.casefold()) or sentence).encode())
