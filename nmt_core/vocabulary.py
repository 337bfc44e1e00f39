"""A tokenizer with the lexicon learned through it: what all the trials and members of a model share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from nmt_core.bundle import Bundle
from nmt_core.config import MAX_TOKENS, DecodeConfig, TokenizerConfig
from nmt_core.data.context import context_of
from nmt_core.data.direction import Direction
from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.prepared import Prepared
from nmt_core.data.splits import Pair
from nmt_core.data.tokenizer import EOS, TOKENIZERS, Tokenizer, WordTokenizer
from nmt_core.files import cached_folder, value_digest
from nmt_core.lexicon.candidates import Lexicon
from nmt_core.lexicon.dictionary import Dictionary

_LEXICON, _DICTIONARY = "lexicon/candidates.safetensors", "lexicon/dictionary.json"
_LANGUAGES = "lexicon/languages.safetensors"
TOKENIZER_SAMPLE_CHARACTERS = 50_000_000
_DICTIONARY_SAMPLE_CHARACTERS = 200_000_000


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer
    lexicon: Lexicon
    dictionary: Dictionary | None
    """Only a word-level vocabulary has unknown words."""
    languages: Mapping[str, NDArray[np.int64]] = field(default_factory=dict)
    """For a multilingual model, how often each token occurs in each language."""

    @classmethod
    def read(cls, bundle: Bundle) -> Self:
        return cls.stored(bundle.config.tokenizer, bundle.file, bool(bundle.manifest.languages))

    @classmethod
    def stored(cls, config: TokenizerConfig, find: Callable[[str], Path], multilingual: bool = False) -> Self:
        kind = TOKENIZERS[config.kind]
        return cls(
            kind(find(kind.file).read_bytes()),
            Lexicon.from_bytes(find(_LEXICON).read_bytes()),
            Dictionary.from_bytes(find(_DICTIONARY).read_bytes()) if kind is WordTokenizer else None,
            safetensors.numpy.load(find(_LANGUAGES).read_bytes()) if multilingual else {},
        )

    def files(self) -> dict[str, bytes]:
        files = {self.tokenizer.file: self.tokenizer.model, _LEXICON: self.lexicon.to_bytes()}
        files |= {_LANGUAGES: safetensors.numpy.save(dict(self.languages))} if self.languages else {}
        return files | ({_DICTIONARY: self.dictionary.to_bytes()} if self.dictionary else {})

    def store(self, folder: Path) -> None:
        for name, content in self.files().items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)

    def towards(self, direction: Direction) -> Self:
        """With the counts that a multilingual model would have, had it seen as many sentences of these two alone."""
        if not self.languages:
            return self
        source, target = (self.languages[code] for code in direction)
        counts = np.stack([source, -(-target * source[EOS] // target[EOS])])
        return replace(self, lexicon=replace(self.lexicon, counts=counts))

    def shortlists(self, source: NDArray[np.int64], config: DecodeConfig) -> NDArray[np.int64] | None:
        """A multilingual model always has one: the tokens of the target language, which keeps it in that language."""
        if self.languages:
            return self.lexicon.shortlists(source, 0, int(np.count_nonzero(self.lexicon.counts[1])))
        return self.lexicon.shortlists(source, config.shortlist, config.frequent_words) if config.shortlist else None

    def sources(self, sentences: Sequence[str], tags: list[int], previous: int) -> list[list[int]]:
        """What a model reads: tags, the sentence, and then as much of the `previous` ones as there is room for."""
        encoded = [tags + tokens for tokens in self.tokenizer.encode(sentences)]
        if previous:
            contexts = self.tokenizer.encode([" ".join(context_of(one)[0][-previous:]) for one in sentences])
            for tokens, context in zip(encoded, contexts, strict=True):
                tokens += context[max(0, len(tokens) + len(context) - MAX_TOKENS) :] if len(context) > 1 else []
        return encoded


def encode(
    prepared: Prepared, config: TokenizerConfig, parent: Bundle | None = None
) -> tuple[Vocabulary, EncodedPairs]:
    """The vocabulary and the training pairs in it, cached beside the prepared text. A parent's tokenizer is kept."""
    key = f"tokens-{value_digest(config.flat(), parent and parent.weights_digest)}"
    folder = cached_folder(prepared.folder / key, lambda new: _fill(new, prepared, config, parent))
    return Vocabulary.stored(config, folder.joinpath), EncodedPairs.open(folder)


def _fill(folder: Path, prepared: Prepared, config: TokenizerConfig, parent: Bundle | None) -> None:
    def sample(characters: int) -> Iterator[Pair]:
        return islice(prepared.pairs("train"), 0, None, 1 + prepared.summary.characters // characters)

    kind, summary = TOKENIZERS[config.kind], prepared.summary
    inherited = Vocabulary.read(parent) if parent else None
    if inherited:
        tokenizer = inherited.tokenizer
    else:
        tokenizer = kind.train(list(chain.from_iterable(sample(TOKENIZER_SAMPLE_CHARACTERS))), config.vocabulary_size)
    parts = [(size, weight, tokenizer.encode) for size, weight in summary.parts]
    lexicon = Lexicon.learn(
        EncodedPairs.write(folder, prepared.pairs("train"), parts, tokenizer.encode), len(tokenizer)
    )
    dictionary = Dictionary.learn(sample(_DICTIONARY_SAMPLE_CHARACTERS)) if kind is WordTokenizer else None
    if inherited:
        lexicon = lexicon.merged(inherited.towards(summary.direction).lexicon)
        if dictionary and inherited.dictionary:
            dictionary = Dictionary(inherited.dictionary.entries | dictionary.entries)
    Vocabulary(tokenizer, lexicon, dictionary).store(folder)
