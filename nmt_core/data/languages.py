"""Language codes and names, as people write them in headers, attributes and file names."""

import re
from collections.abc import Iterable
from functools import cache

from babel import Locale
from babel.core import get_global

from nmt_core.data.direction import Direction

_CODE = re.compile(r"[a-z]{2,3}(_([a-z]{2}|[a-z]{4}|\d{3}))*")
_ALSO_KNOWN_AS = {"nb": "no", "fil": "tl"}


class AmbiguousLanguageError(ValueError):
    def __init__(self, wanted: str, labels: Iterable[str]) -> None:
        first, second, *_ = sorted(labels)
        super().__init__(
            f"{wanted} could be {first} or {second}. Write the one you mean in the direction, such as "
            f"{first.replace('-', '_')}."
        )


@cache
def _names() -> dict[str, str]:
    return dict(Locale("en").languages)


@cache
def _codes_by_name() -> dict[str, str]:
    return {name.lower(): code for code, name in _names().items()}


@cache
def subtags(code: str) -> tuple[str, ...]:
    """("en", "us") for en-US, EN_us and eng_US alike."""
    language, *rest = re.split("[-_]", code.strip().lower())
    language = get_global("language_aliases").get(language, language).partition("_")[0]
    return _ALSO_KNOWN_AS.get(language, language), *rest


def language_name(code: str) -> str:
    """In English, or the code itself if it is not a known one."""
    language, *rest = subtags(code)
    return _names().get(language, code) + (f" ({', '.join(rest).upper()})" if rest and language in _names() else "")


def code_in(label: str, direction: Direction) -> str | None:
    """The code that a header such as EN-us, German or Deutsch stands for. None if it is no language."""
    words = re.findall(r"[^\W_]+", label.lower())
    code, names = "_".join(words), _codes_by_name() | _own_names(direction)
    if code in map(str.lower, direction) or (_CODE.fullmatch(code) and subtags(code)[0] in _names()):
        return code
    name, bracket, region = label.lower().partition("(")
    if language := names.get(name.strip()):
        return f"{language}_{region[:2]}" if bracket and len(region.strip(") ")) == 2 else language
    return None


@cache
def _own_names(direction: Direction) -> dict[str, str]:
    """What each of the two languages is called in either."""
    from babel.localedata import exists

    languages = [language for code in direction if exists(language := subtags(code)[0])]
    return {Locale(speaker).languages.get(named, named).lower(): named for speaker in languages for named in languages}


def match(wanted: str, labels: Iterable[str], direction: Direction) -> str | None:
    """The label that is this side of the direction: the same code, or else the one that is more or less exact."""
    own = subtags(wanted)
    taken = [subtags(code) for code in direction if code != wanted]
    labels = list(dict.fromkeys(labels))
    for same in (lambda label: label.lower() == wanted.lower(), lambda label: subtags(label) == own):
        if exact := next(filter(same, labels), None):
            return exact
    near = {
        tags: label
        for label in labels
        if (tags := subtags(label)) not in taken
        and tags[0] == own[0]
        and (set(tags) <= set(own) or set(own) <= set(tags))
    }
    if len(near) > 1:
        raise AmbiguousLanguageError(wanted, near.values())
    return next(iter(near.values()), None)
