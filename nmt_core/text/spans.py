"""The parts of a text that must come through translation as they are, or in a fixed way."""

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

import regex

from nmt_core.data.text import UNSPACED_LETTER
from nmt_core.errors import InputError

Terms = Mapping[str, str]
"""Words or phrases, and their translations. One that maps to itself is kept."""

MOST_TERMS = 100_000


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


_LETTER = rf"[\w--{UNSPACED_LETTER}]"
_URL_BODY = r"""[^\s<>"`()\[\]{}。、，！？）」]"""
_URL_TAIL = rf"""(?:{_URL_BODY}|\({_URL_BODY}*+\)|\[{_URL_BODY}*+\]|\{{\w++\}})*(?<![.,;:!?'’”»*])"""
_ATTRIBUTES = r"""(?:\s(?:[^<>"']|"[^"<]*+"|'[^'<]*+'){0,2000}+)?/?>"""
_BLOCKS = "p|div|br|hr|li|[oud]l|d[td]|h[1-6]|t[rdh]|table|thead|tbody|title|head|body|html|blockquote|section|option"
_EMOJI = r"\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\p{So}"
_PATTERNS = [
    (
        Role.BREAK,
        rf"(?i:<(?P<raw>script|style|pre)\b{_ATTRIBUTES}(?s:.*?)(?:</(?P=raw)>|\Z)|</?(?:{_BLOCKS}){_ATTRIBUTES})",
    ),
    (
        Role.BREAK,
        r"<!--(?s:.*?)(?:-->|\Z)|<[!?]\w[^<>]{0,500}>|[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]++|(?<![\w:\\])\\n|\\n(?=\p{Lu}|\W|$)",
    ),
    (
        Role.WORD,
        r"""<(?P<kept>code\b|\w++(?=[^<>]{0,500}(?:translate=["']?no|notranslate)))[^<>]*+>.{0,2000}?</(?P=kept)>""",
    ),
    (Role.WORD, r"`[^`\n]{1,500}`"),
    (Role.TAG, rf"</?[A-Za-z0-9][\w:.-]{{0,50}}(?<!<\d+(?=\s)){_ATTRIBUTES}"),
    (
        Role.TAG,
        rf"\[(?=[^\[\]\n]{{1,200}}\]\([^\s()])|\]\({_URL_BODY}++(?:\({_URL_BODY}*+\){_URL_BODY}*+)?\)|\*{{2,3}}|~~|\[/?(?:[biu]|url|quote)(?:=[^\]\s]++)?\]",
    ),
    (Role.WORD, rf"(?<![A-Za-z0-9])(?i:[a-z][a-z0-9+]{{1,15}}://|www\.|mailto:){_URL_TAIL}"),
    (Role.WORD, rf"(?<![{_LETTER}.+%-])@?[{_LETTER}.+%'-]{{1,64}}+@[{_LETTER}-]++(?:\.[{_LETTER}-]++)++"),
    (
        Role.WORD,
        rf"(?<![A-Za-z0-9.-])(?:[A-Za-z0-9-]{{1,63}}\.){{1,5}}(?:(?:com|org|net|edu|gov|io|info|dev|app|co\.uk|eu|de|fr)\b|[a-z]{{2,6}}(?=/\w))(?:[/?]{_URL_TAIL})?",
    ),
    (
        Role.WORD,
        rf"(?<![A-Za-z0-9&])[@#＃]{_LETTER}++(?:[.-]{_LETTER}++)*|(?<!\S)[@#＃]\w++|(?<![\w/])/?[ru]/[\w-]{{3,}}",
    ),
    (Role.WORD, r"[$%]?\{(?:[^{}\n]|\{[^{}\n]{0,200}\}){0,400}+\}|\$[A-Za-z_]\w*+\$?|&(?:\w{2,10}|#\d++|#[xX]\w++);"),
    (Role.WORD, r"(?<!\d)%(?:[A-Z_]{2,}%|(?:\(\w++\)|\d\$)?[-+0#]?\d*(?:\.\d+)?l{0,2}[sSdifxXeguc@r](?![a-z])|\d\b)"),
    (Role.ASIDE, rf"(?:[0-9#*]\ufe0f?\u20e3|[{_EMOJI}--°][\ufe0f\u200d\U000e0020-\U000e007f]*+)++"),
    (Role.ASIDE, r"(?<!\S)(?::[a-z0-9_+-]{2,40}:|[:;=]['-]?[()DPpOo3/|*]++|</?3++|\^_*\^|[xX]D++|[-T>]_[-T<])(?![\w])"),
    (Role.NUMBER, r"(?<!\d)(?=(?:\d[.,:/\u00a0\u202f-]?){3}\d)\d++(?:[.,:/\u00a0\u202f-]\d++)*+"),
]
_SPAN = regex.compile("|".join(f"(?P<_{number}>{pattern})" for number, (_, pattern) in enumerate(_PATTERNS)), regex.V1)
_PLAIN = regex.compile(r"(?:[\p{Latin} ,!?'’\"()-]++(?<!xD|XD)|\.(?!\w))*+")
NUMBER = regex.compile(r"\d++(?:[.,:/ \u00a0\u202f-]\d++)*+")


class SpanFinder:
    def __init__(self, alphabet: Iterable[str], terms: Terms = {}) -> None:
        """A word in letters that are not in the model's `alphabet` is kept too."""
        if len(terms) > MOST_TERMS:
            raise InputError(f"there are over {MOST_TERMS:,} terms. Give only those that matter.")
        known = regex.escape("".join(sorted(set(alphabet))), special_only=False)
        self._foreign = regex.compile(rf"(?:[\p{{L}}--\p{{Latin}}--[a{known}]]\p{{M}}*+){{2,}}", regex.V1)
        self._terms = {term.strip(): output for term, output in terms.items() if term.strip()}
        self._folded = {term.casefold(): term for term in self._terms if term.islower()}
        edge = rf"(?:(?<!{_LETTER})|(?!{_LETTER}))"
        self._term = (
            regex.compile(rf"{edge}\L<terms>{edge}", regex.V1 | regex.IGNORECASE, terms=[*self._terms])
            if self._terms
            else None
        )

    def find(self, text: str) -> list[Span]:
        """In order, and never overlapping."""
        if not self._term and _PLAIN.fullmatch(text):
            return []
        spans, start = [], 0
        for hit in _SPAN.finditer(text):
            role = _PATTERNS[int(str(hit.lastgroup)[1:])][0]
            spans += [*self._words(text, start, hit.start()), Span(hit.start(), hit.end(), role, hit[0])]
            start = hit.end()
        return self._with_terms(text, [*spans, *self._words(text, start, len(text))])

    def _words(self, text: str, start: int, end: int) -> Iterator[Span]:
        return (Span(hit.start(), hit.end(), Role.WORD, hit[0]) for hit in self._foreign.finditer(text, start, end))

    def _with_terms(self, text: str, spans: list[Span]) -> list[Span]:
        """A term wins over the spans that it holds whole, and loses to one that it only cuts into."""
        if not self._term:
            return spans
        merged: list[Span] = []
        place = 0
        for hit in self._term.finditer(text):
            term = hit[0] if hit[0] in self._terms else self._folded.get(hit[0].casefold())
            while place < len(spans) and spans[place].end <= hit.start():
                merged.append(spans[place])
                place += 1
            after = place
            while after < len(spans) and hit.start() <= spans[after].start and spans[after].end <= hit.end():
                after += 1
            if term and (after == len(spans) or spans[after].start >= hit.end()):
                merged.append(
                    Span(hit.start(), hit.end(), Role.WORD, hit[0] if self._terms[term] == term else self._terms[term])
                )
                place = after
        return [*merged, *spans[place:]]
