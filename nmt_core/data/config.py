"""The `data` section: where the text is, and how it is read and cleaned."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from nmt_core.schema import Section, Strings

HELD_OUT_SPLITS = ("dev", "gate", "test")


class DataConfig(Section):
    train: Strings = Field(title="Training corpora")
    """Paths or URLs: a file with both sides, or /data/train.{lang}.gz, where {lang} is each side's code."""
    dev: str | None = Field(None, title="Development set")
    """Trials are chosen on it. Left out, it is held out of the training corpora."""
    gate: str | None = Field(None, title="Gate set")
    """Promotion is decided on it. Left out, it is held out of the training corpora."""
    test: str | None = Field(None, title="Test set")
    """Only ever reported."""
    weights: list[Annotated[float, Field(gt=0, le=1000)]] = Field([], title="Weights")
    """One for each training corpus: how many times an epoch sees each of its pairs."""
    references: dict[Literal["dev", "gate", "test"], Strings] = Field({}, title="Further references")
    """For dev, gate or test: more translations, in files with a line for each pair."""
    columns: dict[str, int | str] = Field({}, title="Columns")
    """For a table whose header does not say: each language's column, by name or by number from 1."""
    tests: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = Field({}, title="Further test sets")
    """By name. They are reported, and promotion.guards can name them."""
    monolingual: str | None = Field(None, title="Monolingual text")
    """Lines in the target language, such as /data/news.{lang}.gz, to back-translate and train on."""
    documents: bool = Field(False, title="Running text")
    """Pairs follow each other as in a text, and a blank one ends a document. Models then take context."""
    vectors: dict[Literal["train", "dev", "gate", "test"], Strings] = Field({}, title="Context vectors")
    """For train, dev, gate or test: .npy files with a row for each pair, such as a photo's features."""
    encoding: str = Field("utf-8", title="Text encoding")
    """How all these files are encoded."""
    max_characters: int = Field(1000, title="Longest sentence", ge=1)
    """Training pairs with a side of more characters are dropped."""
    max_ratio: float = Field(3.0, title="Length ratio", gt=1)
    """Training pairs whose ratio of lengths is this many times off the corpus's median are dropped."""
    identify_languages: bool = Field(True, title="Identify languages")
    """Drop training pairs that are clearly in the wrong language, and refuse a corpus whose sides are swapped."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.weights and len(self.weights) != len(self.train):
            raise ValueError(f"give one weight for each of the {len(self.train)} training corpora")
        for name in ("references", "vectors"):
            if missing := [split for split in getattr(self, name) if not getattr(self, split)]:
                raise ValueError(f"{name}.{missing[0]} needs the {missing[0]} set that they belong to")
        return self

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"{name} is not a text encoding. Try utf-8, utf-16 or cp1252.") from None
        return name
