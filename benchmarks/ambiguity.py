"""Generated pairs in which only the previous sentence, or only a picture's vector, settles the translation."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from nmt_core.data.config import DataConfig
from nmt_core.data.splits import Row

Clue = Literal["previous", "picture"]

_THINGS = {"dog": "Hund", "table": "Tisch", "car": "Wagen", "cat": "Katze", "lamp": "Lampe", "door": "Tür"}
_PRONOUNS = dict.fromkeys(["dog", "table", "car"], "Er") | dict.fromkeys(["cat", "lamp", "door"], "Sie")
_QUALITIES = {"old": "alt", "new": "neu", "red": "rot", "small": "klein", "big": "groß", "here": "hier"}
_SIZES = {"train": 2500, "dev": 40, "gate": 10, "test": 200}
_VECTOR_SIZE = 64


def write_cases(folder: Path, clue: Clue) -> DataConfig:
    """The pronoun goes by the thing that was named before, or that the picture shows. No sentence is in two sets."""
    random = np.random.default_rng(0)
    things = list(_THINGS)
    qualities = list(_QUALITIES)
    looks = random.normal(size=(len(things), _VECTOR_SIZE))
    numbers = iter(random.permutation(3000))
    for split, size in _SIZES.items():
        shown = random.integers(len(things), size=size)
        pairs = list[tuple[str, str]]()
        for thing, number in zip((things[at] for at in shown), numbers, strict=False):
            quality = qualities[random.integers(len(qualities))]
            digits = " ".join(str(number))
            if clue == "previous":
                pairs.append((f"A {thing}, number {digits}.", f"{_THINGS[thing]}, Nummer {digits}."))
            pairs.append(
                (f"It is {quality}, says {digits}.", f"{_PRONOUNS[thing]} ist {_QUALITIES[quality]}, sagt {digits}.")
            )
        for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            (folder / f"{split}.{language}").write_text("\n".join(lines), encoding="utf-8")
        np.save(folder / f"{split}.npy", looks[shown] + random.normal(size=(size, _VECTOR_SIZE)))
    vectors = {split: f"{folder}/{split}.npy" for split in _SIZES if clue == "picture"}
    texts = {split: f"{folder}/{split}.{{lang}}" for split in _SIZES}
    return DataConfig.parse({**texts, "documents": clue == "previous", "vectors": vectors, "identify_languages": False})


def accuracy(translations: Sequence[str], rows: Sequence[Row]) -> float:
    return float(np.mean([*_verdicts(translations, rows)]))


def _verdicts(translations: Sequence[str], rows: Sequence[Row]) -> Iterator[bool]:
    for translation, (source, reference) in zip(translations, rows, strict=True):
        if source.startswith("It "):
            yield translation.split()[0] == reference.split()[0]
