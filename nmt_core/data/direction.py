"""Language directions."""

import re
from typing import NamedTuple, Self

from nmt_core.errors import InputError

LANGUAGE_CODE = r"[A-Za-z][A-Za-z0-9_]{0,23}"


class Direction(NamedTuple):
    source: str
    target: str

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(f"({LANGUAGE_CODE})-({LANGUAGE_CODE})", text)
        if not match or match[1] == match[2]:
            raise InputError(
                f"{text!r} is not a direction. Write source-target with two different codes, such as "
                "en-de, and use an underscore inside a code: en-pt_BR."
            )
        return cls(match[1], match[2])

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"

    @property
    def reverse(self) -> "Direction":
        return Direction(self.target, self.source)


MULTILINGUAL = Direction("mul", "mul")
"""Stands for all the directions of a multilingual model. It is ISO 639's code for several languages."""
