"""The parts of a text that must come through translation as they are."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

import regex

from nmt_core.data.text import SPACED_LETTER


class Role(Enum):
    WORD = auto()
    """Takes a word's place in the sentence."""
    NUMBER = auto()
    """Like a word, but the model may write it in the target's way if it keeps the digits."""
    ASIDE = auto()
    """The sentence reads as well without it."""
    TAG = auto()
    """An aside that clings to its neighbour."""
    BREAK = auto()
    """Ends a sentence."""


class Span(NamedTuple):
    start: int
    end: int
    role: Role
    output: str


# Repeats are possessive or bounded, so that no text takes more than linear time.
_W = SPACED_LETTER
_IN_URL = r"""[^\s<>"`()\[\]{}。、，！？）」]"""
_REST_OF_URL = rf"""(?:{_IN_URL}|\({_IN_URL}*+\)|\[{_IN_URL}*+\]|\{{\w++\}})*(?<![.,;:!?'’”»*])"""
_DOMAIN_END = r"(?:(?:com|org|net|edu|gov|io|info|dev|app|co\.uk|eu|de|fr)\b|[a-z]{2,6}(?=/\w))"
_REST_OF_TAG = r"""(?:\s(?:[^<>"']|"[^"<]*+"|'[^'<]*+'){0,2000}+)?/?>"""
_BLOCKS = "p|div|br|hr|li|[oud]l|d[td]|h[1-6]|t[rdh]|table|thead|tbody|title|head|body|html|blockquote|section|option"
_UNTRANSLATABLE = r"""code\b|\w++(?=[^<>]{0,500}(?:translate=["']?no|notranslate))"""
_PICTURE = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\p{So}--°]"
_IN_NUMBER = r"[.,:/\u00a0\u202f-]"

_KINDS = {  # where two start at one place, the earlier wins
    "script": (Role.BREAK, rf"(?is:<(?P<raw>script|style|pre)\b{_REST_OF_TAG}.*?(?:</(?P=raw)>|\Z))"),
    "block": (Role.BREAK, rf"(?i:</?(?:{_BLOCKS}){_REST_OF_TAG})"),
    "comment": (Role.BREAK, r"<!--(?s:.*?)(?:-->|\Z)|<[!?]\w[^<>]{0,500}>"),
    "line_end": (Role.BREAK, r"[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]++|(?<![\w:\\])\\n|\\n(?=\p{Lu}|\W|$)"),
    "code": (Role.WORD, rf"<(?P<kept>{_UNTRANSLATABLE})[^<>]*+>.{{0,2000}}?</(?P=kept)>|`[^`\n]{{1,500}}`"),
    "tag": (Role.TAG, rf"</?[A-Za-z0-9][\w:.-]{{0,50}}(?<!<\d+(?=\s)){_REST_OF_TAG}"),
    "link_start": (Role.TAG, r"\[(?=[^\[\]\n]{1,200}\]\([^\s()])"),
    "link_end": (Role.TAG, rf"\]\({_IN_URL}++(?:\({_IN_URL}*+\){_IN_URL}*+)?\)"),
    "emphasis": (Role.TAG, r"\*{2,3}|~~|\[/?(?:[biu]|url|quote)(?:=[^\]\s]{1,500}+)?\]"),
    "url": (Role.WORD, rf"(?<![A-Za-z0-9])(?i:[a-z][a-z0-9+]{{1,15}}://|www\.|mailto:){_REST_OF_URL}"),
    "email": (Role.WORD, rf"(?<![{_W}.+%-])@?[{_W}.+%'-]{{1,64}}+@[{_W}-]++(?:\.[{_W}-]++)++"),
    "domain": (Role.WORD, rf"(?<![\w.-])(?:[A-Za-z0-9-]{{1,63}}\.){{1,5}}{_DOMAIN_END}(?:[/?]{_REST_OF_URL})?"),
    "handle": (Role.WORD, rf"(?<![A-Za-z0-9&])[@#＃]{_W}++(?:[.-]{_W}++)*|(?<!\S)[@#＃]\w++"),
    "forum": (Role.WORD, r"(?<![\w/])/?[ru]/[\w-]{3,}"),
    "braces": (Role.WORD, r"[$%]?\{(?:[^{}\n]|\{[^{}\n]{0,200}\}){0,400}+\}"),
    "variable": (Role.WORD, r"\$[A-Za-z_]\w*+\$?|%[A-Z_]{2,}+%|&(?:\w{2,10}|#\d++|#[xX]\w++);"),
    "printf": (Role.WORD, r"(?<!\d)%(?:(?:\(\w++\)|\d\$)?[-+#]?\d*+(?:\.\d++)?l{0,2}[sSdifxXeguc@r](?![a-z])|\d\b)"),
    "emoji": (Role.ASIDE, rf"(?:[0-9#*]\ufe0f?\u20e3|{_PICTURE}[\ufe0f\u200d\U000e0020-\U000e007f]*+)++"),
    "emoticon": (Role.ASIDE, r"(?<!\S)(?::[\w+-]{2,40}:|[:;=]['-]?[()DPpOo3/|*]++|</?3++|\^_*\^|[xX]D++|-_-)(?!\w)"),
    "number": (Role.NUMBER, rf"(?<!\d)(?=(?:\d{_IN_NUMBER}?){{3}}\d)\d++(?:{_IN_NUMBER}\d++)*+"),
}
_SPAN = regex.compile("|".join(f"(?P<{kind}>{pattern})" for kind, (_, pattern) in _KINDS.items()), regex.V1)
_HAS_NONE = regex.compile(r"(?:[\p{Latin} ,!?'’\"()-]++(?<!xD|XD)|\.(?!\w))*+")  # most text, and far quicker to tell


class SpanFinder:
    def __init__(self, alphabet: Iterable[str]) -> None:
        """A word in letters that are not in the model's `alphabet` is kept too."""
        known = regex.escape("".join(sorted(set(alphabet))), special_only=False)
        self._foreign = regex.compile(rf"(?:[\p{{L}}--\p{{Latin}}--[a{known}]]\p{{M}}*+){{2,}}", regex.V1)

    def find(self, text: str) -> list[Span]:
        """In order, and never overlapping."""
        if _HAS_NONE.fullmatch(text):
            return []
        spans, start = [], 0
        for hit in _SPAN.finditer(text):
            role, _ = _KINDS[hit.lastgroup]
            spans += [*self._words(text, start, hit.start()), Span(hit.start(), hit.end(), role, hit[0])]
            start = hit.end()
        return [*spans, *self._words(text, start, len(text))]

    def _words(self, text: str, start: int, end: int) -> Iterator[Span]:
        return (Span(hit.start(), hit.end(), Role.WORD, hit[0]) for hit in self._foreign.finditer(text, start, end))
