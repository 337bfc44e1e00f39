"""A file for each side: line-aligned text, or the numbered segments of WMT's SGML and IWSLT's XML."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser
from itertools import zip_longest

from nmt_core.data.formats.reading import File, Reading, Texts
from nmt_core.data.text import normalise
from nmt_core.errors import InputError

_TALK_METADATA = re.compile(r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator)\b.*>\s*")
_TALK_START = re.compile(r"\s*<(url>http|doc docid=)")
_MARKUP_START = re.compile(r"\s*<(\?xml|!doctype|tmx|xliff|srcset|refset|mteval|html)\b", re.IGNORECASE)


def read_lines(source: File, target: File, reading: Reading) -> Texts:
    """Empty sides included. Blank lines at the end do not count."""
    last_source = last_target = 0  # the last lines with text
    same_length = True
    lines = zip_longest(_text_lines(source, reading), _text_lines(target, reading))
    for number, (first, second) in enumerate(lines, start=1):
        same_length = first is not None and second is not None
        has_first, has_second = (
            bool(line) and (line[0].isalnum() or bool(normalise(line))) for line in (first, second)
        )
        if has_first or has_second:
            yield from [("", "")] * (number - 1 - max(last_source, last_target))
            yield first or "", second or ""
            last_source = number if has_first else last_source
            last_target = number if has_second else last_target
    if last_source != last_target and not same_length:
        raise InputError(
            f"{source.name} has {last_source:,} lines but {target.name} has {last_target:,}. "
            "Line N of one must translate line N of the other."
        )
    if not (last_source or last_target):
        raise InputError(f"{source.name} and {target.name} are empty. Check the path.")


def _text_lines(file: File, reading: Reading) -> Iterator[str]:
    """IWSLT's training files have lines about each talk, which are not text."""
    lines = reading.lines(file)
    for first in lines:
        if _MARKUP_START.match(first):
            file.refuse("this is markup, not lines of text. Give it its format's ending, such as .sgm or .tmx.")
        if _TALK_START.match(first):
            reading.note(f"{file.name}: IWSLT's lines of metadata were skipped")
            yield from (line for line in lines if not _TALK_METADATA.fullmatch(line))
        else:
            yield first
            yield from lines


class _Segments(HTMLParser):
    """These files are seldom well-formed XML, and this parser does not mind."""

    def __init__(self, file: File, reading: Reading) -> None:
        super().__init__()
        self.found: dict[tuple[str | None, str | None], list[str]] = {}
        self._document: str | None = None
        self._text: list[str] = []
        for line in reading.lines(file):
            self.feed(f"{line}\n")
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "doc":
            self._document = dict(attrs).get("docid")
        elif tag == "seg":  # of several references, the first stays
            self._text = []
            self.found.setdefault((self._document, dict(attrs).get("id", str(len(self.found)))), self._text)

    def handle_endtag(self, tag: str) -> None:
        if tag == "seg":
            self._text = []

    def handle_data(self, data: str) -> None:
        self._text.append(data)


def read_segments(source: File, target: File, reading: Reading) -> Texts:
    """Joined by document and segment, in whatever order each file has them."""
    sources, targets = (_Segments(file, reading).found for file in (source, target))
    for file, own, others in ((source, sources, targets), (target, targets, sources)):
        if not own:
            file.refuse("it has no <seg> elements. Of XML with one side in each file, only WMT's and IWSLT's is read.")
        if missing := next((key for key in others if key not in own), None):
            file.refuse(f"it lacks segment {missing[1]} of document {missing[0]}, which the other side has.")
    return (("".join(text), "".join(targets[key])) for key, text in sources.items())
