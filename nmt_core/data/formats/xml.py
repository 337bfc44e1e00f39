"""XML that holds both sides: TMX, XLIFF 1.2 and 2, and WMT's test sets."""

import re
from collections.abc import Iterator
from typing import TypeAlias

from lxml import etree

from nmt_core.data.formats.reading import FUZZY, UNTRANSLATED, File, Reading, Texts
from nmt_core.data.lines import not_text

Element: TypeAlias = etree._Element

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec", "sm", "em", "cp"}
_BREAK = re.compile(r"\\[nt]$|\\(par|line|tab)\b|^\s+$|<br\b|^(lb|tab|x-tab|x-br|xlf:lb)$", re.IGNORECASE)
_UNFINISHED = {"new", "needs-translation", "initial"}
_APPROVED = {"translated", "signed-off", "final", "reviewed"}


def read_xml(file: File, reading: Reading) -> Texts:
    found = False
    for unit in _units(file, reading):
        found = True
        yield from _READERS[_name(unit)](file, reading, unit)
    if not found:
        file.refuse("it has no translation units. Of XML, only TMX, XLIFF and WMT's test sets are read.")


def _units(file: File, reading: Reading) -> Iterator[Element]:
    """One at a time, each dropped after use. Neither a DTD nor an external entity is ever loaded."""
    with file.open() as stream:
        parser = etree.iterparse(  # type: ignore[call-overload]  # its stubs lack "internal"
            stream,
            tag=[f"{{*}}{name}" for name in _READERS],
            encoding=None if reading.encoding == "utf-8" else reading.encoding,  # or else as the file declares
            resolve_entities="internal",
            load_dtd=False,
            no_network=True,
            huge_tree=True,  # XLIFF embeds whole documents
            remove_comments=True,
            remove_pis=True,
        )
        try:
            for _, unit in parser:
                yield unit
                unit.clear()
                while (earlier := unit.getprevious()) is not None:
                    earlier.getparent().remove(earlier)
        except etree.XMLSyntaxError as error:
            if "encoding" in error.msg.lower() or "UTF-8" in error.msg:
                file.refuse(not_text(reading.encoding), error.lineno)
            hint = " External entities are never loaded." * ("entity" in error.msg.lower())
            file.refuse(f"not well-formed XML ({error.msg.partition(', line')[0].strip()}).{hint}", error.lineno)


def _name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _inherited(element: Element, *attributes: str) -> str | None:
    holders = (element, *element.iterancestors())
    return next((value for holder in holders for name in attributes if (value := holder.get(name))), None)


def _text(element: Element | None) -> str:
    """Without formatting codes and tracked deletions. A code that stands for a break leaves a space."""
    if element is None:
        return ""
    parts = [element.text or ""]
    for child in element:
        if _name(child) in _CODES:
            marks = child.text, *map(child.get, ("ctype", "type", "subType", "equiv-text", "equiv"))
            parts.append(" " * any(_BREAK.search(mark) for mark in marks if mark))
        elif child.get("mtype") != "x-sdl-deleted" and child.get("{MQXliff}tctype") != "del":
            parts.append(_text(child))
        parts.append(child.tail or "")
    return "".join(parts)


def _tmx_unit(file: File, reading: Reading, unit: Element) -> Texts:
    texts: dict[str, str] = {}
    for variant in unit.iterchildren("{*}tuv"):
        language = variant.get(_XML_LANG) or variant.get("lang") or ""
        texts.setdefault(language, _text(next(variant.iterchildren("{*}seg"), None)))
    return reading.pick(file, texts)


def _xliff_pair(
    file: File, reading: Reading, unit: Element, source: Element | None, target: Element | None, marked: Element | None
) -> Texts:
    """`marked` is the element that carries the state of the translation."""
    state, qualifier = (marked.get(name, "") if marked is not None else "" for name in ("state", "state-qualifier"))
    if state in _UNFINISHED or _inherited(unit, "translate") == "no":
        reading.skipped[UNTRANSLATED] += 1
    elif state.startswith("needs-") or (state not in _APPROVED and qualifier in ("fuzzy-match", "mt-suggestion")):
        reading.skipped[FUZZY] += 1
    else:
        direction = reading.direction
        first = _inherited(unit, "source-language", "srcLang") or direction.source
        is_reversed = reading.sides(file, [first])[1] is not None
        second = _inherited(unit, "target-language", "trgLang") or direction[not is_reversed]
        yield from reading.pick(file, {first: _text(source), second: _text(target)})


def _xliff1_unit(file: File, reading: Reading, unit: Element) -> Texts:
    source, segmented, target = (unit.find(f"{{*}}{name}") for name in ("source", "seg-source", "target"))
    sources, targets = (
        {} if side is None else {mark.get("mid"): mark for mark in side.iter("{*}mrk") if mark.get("mtype") == "seg"}
        for side in (segmented, target)
    )
    pairs: list[tuple[Element | None, Element | None]]
    pairs = [(mark, targets.get(key)) for key, mark in sources.items()] if targets else []
    for pair in pairs or [(source, target)]:
        yield from _xliff_pair(file, reading, unit, *pair, target)


def _xliff2_unit(file: File, reading: Reading, unit: Element) -> Texts:
    for segment in unit.iterchildren("{*}segment"):
        yield from _xliff_pair(file, reading, unit, segment.find("{*}source"), segment.find("{*}target"), segment)


def _wmt_document(file: File, reading: Reading, document: Element) -> Texts:
    """Of several references, the first."""
    units: dict[str | None, dict[str, str]] = {}
    for side in document.iterchildren("src", "ref"):
        for segment in side.iter("seg"):
            units.setdefault(segment.get("id"), {}).setdefault(side.get("lang", ""), _text(segment))
    if not units:
        file.refuse("it holds one side only. Put {lang} where the two files' names differ.")
    for texts in units.values():
        yield from reading.pick(file, texts)


_READERS = {"tu": _tmx_unit, "trans-unit": _xliff1_unit, "unit": _xliff2_unit, "doc": _wmt_document}
