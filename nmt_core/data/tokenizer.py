"""One vocabulary for both languages, of subwords or of whole words."""

import io
import json
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import ClassVar, Self

import regex
import sentencepiece

from nmt_core.data.text import UNSPACED_LETTER, normalise
from nmt_core.errors import InputError

PAD, UNK, BOS, EOS = range(4)
WORD_START = "\u2581"
"""Begins a piece that follows a space, or starts the sentence."""
_RESERVED_PIECES = 4 + 256
_WORTH_THREADS = 5000
_CHARACTER_COVERAGE = 0.9998
_WORD = regex.compile(rf"{WORD_START}?(?:{UNSPACED_LETTER}\p{{M}}*|(?:(?!{UNSPACED_LETTER})\w)+|[^{WORD_START}])")
_OPENS = regex.compile(rf"[\p{{Ps}}¿¡]$|^{WORD_START}[\p{{Pi}}\"']$|^[-/]$")


def _tag(language: str) -> str:
    return f"<2{language}>"


class Tokenizer(ABC):
    file: ClassVar[str]
    """Its name in a bundle."""

    def __init__(self, model: bytes, vocabulary: list[str]) -> None:
        self.model, self.vocabulary = model, vocabulary
        tags = takewhile(lambda piece: piece.startswith("<2"), vocabulary[EOS + 1 :])
        self._tags = {tag: number for number, tag in enumerate(tags, start=EOS + 1)}

    @classmethod
    @abstractmethod
    def train(cls, sentences: Sequence[str], size: int, languages: Sequence[str] = ()) -> Self:
        """Each of the `languages` gets a tag: a token that no text encodes to."""

    @abstractmethod
    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Token ids of normalised sentences, each ending in EOS."""

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str: ...

    @property
    def languages(self) -> list[str]:
        """Those that have a tag."""
        return [tag[2:-1] for tag in self._tags]

    def tag(self, language: str) -> list[int]:
        """What a source begins with, to ask for this language (Johnson et al., 2017). Only if there are tags."""
        if self._tags and _tag(language) not in self._tags:
            raise InputError(f"this multilingual model does not know the language {language}.")
        return [self._tags[_tag(language)]] if self._tags else []

    def __len__(self) -> int:
        return len(self.vocabulary)

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        return [self.vocabulary[token] for token in tokens]


class SubwordTokenizer(Tokenizer):
    """SentencePiece's BPE. Byte fallback leaves no text unknown."""

    file = "tokenizer/sentencepiece.model"

    def __init__(self, model: bytes) -> None:
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        super().__init__(model, self._processor.id_to_piece(list(range(self._processor.vocab_size()))))

    @classmethod
    def train(cls, sentences: Sequence[str], size: int, languages: Sequence[str] = ()) -> Self:
        """`size` is lowered if the text has fewer pieces, and raised if it cannot hold the alphabet."""
        alphabet = Counter("".join(sentences))
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            model_type="bpe",
            vocab_size=max(size, _RESERVED_PIECES + len(languages) + len(alphabet) + 1),
            control_symbols=[*map(_tag, languages)],
            hard_vocab_limit=False,
            byte_fallback=True,
            character_coverage=_CHARACTER_COVERAGE,
            normalization_rule_name="identity",  # the default would rewrite ², ﬁ and full-width forms
            pad_id=PAD,
            unk_id=UNK,
            bos_id=BOS,
            eos_id=EOS,
            num_threads=1,
            minloglevel=2,
        )
        return cls(model.getvalue())

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        if len(sentences) < _WORTH_THREADS:  # given a list, it starts threads
            return [self._processor.encode(sentence, add_eos=True) for sentence in sentences]
        return self._processor.encode(list(sentences), add_eos=True, num_threads=len(os.sched_getaffinity(0)))

    def decode(self, tokens: Sequence[int]) -> str:
        return normalise(self._processor.decode(list(tokens)))  # a model can spell a line feed in bytes


class WordTokenizer(Tokenizer):
    """The commonest words and marks. In a script without spaces, each letter is a word."""

    file = "tokenizer/words.json"

    def __init__(self, model: bytes) -> None:
        super().__init__(model, ["", f"{WORD_START}\u2047", "", "", *json.loads(model)])
        self._numbers = {word: number for number, word in enumerate(self.vocabulary) if number > EOS}

    @classmethod
    def train(cls, sentences: Sequence[str], size: int, languages: Sequence[str] = ()) -> Self:
        """A word seen once stays unknown, or a model would never learn what an unknown word is."""
        counts = Counter(word for sentence in sentences for word in cls.split(sentence))
        words = [word for word, count in counts.most_common(size - EOS - 1) if count > 1]
        return cls(json.dumps([*map(_tag, languages), *(words or [WORD_START])], ensure_ascii=False).encode())

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        return [[*(self._numbers.get(word, UNK) for word in self.split(sentence)), EOS] for sentence in sentences]

    def decode(self, tokens: Sequence[int]) -> str:
        return self.join(self.pieces(tokens))

    def knows(self, word: str) -> bool:
        return WORD_START + word in self._numbers or (len(word) == 1 and word in self._numbers)

    @staticmethod
    def split(sentence: str) -> list[str]:
        return _WORD.findall(f" {sentence}".replace(" ", WORD_START))

    @staticmethod
    def join(pieces: Iterable[str]) -> str:
        return normalise("".join(pieces).replace(WORD_START, " "))

    @staticmethod
    def spaced(word: str, before: Sequence[str]) -> str:
        """A word as the piece that follows these: with a space, unless its script or a mark takes none."""
        attached = regex.match(UNSPACED_LETTER, word) or (before and _OPENS.search(before[-1]))
        return word if attached else WORD_START + word


TOKENIZERS: dict[str, type[SubwordTokenizer | WordTokenizer]] = {"subword": SubwordTokenizer, "word": WordTokenizer}
