"""A tokenizer with the lexicon learned through it: what all the trials and members of a model share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Self

from nmt_core.config import TokenizerConfig
from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.prepared import Prepared
from nmt_core.data.splits import Pair
from nmt_core.data.tokenizer import TOKENIZERS, Tokenizer, WordTokenizer
from nmt_core.files import cached_folder, value_digest
from nmt_core.lexicon.candidates import Lexicon
from nmt_core.lexicon.dictionary import Dictionary

_LEXICON, _DICTIONARY = "lexicon/candidates.safetensors", "lexicon/dictionary.json"
_TOKENIZER_SAMPLE_CHARACTERS = 50_000_000
_DICTIONARY_SAMPLE_CHARACTERS = 200_000_000


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer
    lexicon: Lexicon
    dictionary: Dictionary | None
    """Only a word-level vocabulary has unknown words."""

    @classmethod
    def read(cls, config: TokenizerConfig, find: Callable[[str], Path]) -> Self:
        kind = TOKENIZERS[config.kind]
        dictionary = Dictionary.from_bytes(find(_DICTIONARY).read_bytes()) if kind is WordTokenizer else None
        return cls(kind(find(kind.file).read_bytes()), Lexicon.from_bytes(find(_LEXICON).read_bytes()), dictionary)

    def files(self) -> dict[str, bytes]:
        files = {self.tokenizer.file: self.tokenizer.model, _LEXICON: self.lexicon.to_bytes()}
        return files | ({_DICTIONARY: self.dictionary.to_bytes()} if self.dictionary else {})


def encode(prepared: Prepared, config: TokenizerConfig) -> tuple[Vocabulary, EncodedPairs]:
    """The vocabulary and the training pairs in it, cached beside the prepared text."""
    key = f"tokens-{value_digest(config.flat())}"
    folder = cached_folder(prepared.folder / key, lambda new: _fill(new, prepared, config))
    return Vocabulary.read(config, folder.joinpath), EncodedPairs.open(folder)


def _fill(folder: Path, prepared: Prepared, config: TokenizerConfig) -> None:
    def sample(characters: int) -> Iterator[Pair]:
        return islice(prepared.pairs("train"), 0, None, 1 + prepared.summary.characters // characters)

    kind = TOKENIZERS[config.kind]
    tokenizer = kind.train(list(chain.from_iterable(sample(_TOKENIZER_SAMPLE_CHARACTERS))), config.vocabulary_size)
    lexicon = Lexicon.learn(
        EncodedPairs.write(folder, prepared.pairs("train"), prepared.summary.parts, tokenizer), len(tokenizer)
    )
    dictionary = Dictionary.learn(sample(_DICTIONARY_SAMPLE_CHARACTERS)) if kind is WordTokenizer else None
    for name, content in Vocabulary(tokenizer, lexicon, dictionary).files().items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
