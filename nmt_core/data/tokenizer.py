"""One SentencePiece vocabulary for both languages. Byte fallback leaves no text unknown."""

import io
from collections import Counter
from collections.abc import Sequence
from typing import Self

import sentencepiece

from nmt_core.data.text import normalise

PAD, UNK, BOS, EOS = range(4)
_RESERVED_PIECES = 4 + 256
_CHARACTER_COVERAGE = 0.9998


class Tokenizer:
    def __init__(self, model: bytes) -> None:
        self.model = model
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def train(cls, sentences: Sequence[str], size: int) -> Self:
        """`size` is lowered if the text has fewer pieces, and raised if it cannot hold the alphabet."""
        alphabet = Counter("".join(sentences))
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            model_type="bpe",
            vocab_size=max(size, _RESERVED_PIECES + len(alphabet) + 1),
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

    def __len__(self) -> int:
        return self._pieces.vocab_size()

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Token ids of normalised sentences, each ending in EOS."""
        return self._pieces.encode(list(sentences), add_eos=True, num_threads=1)

    def decode(self, tokens: Sequence[int]) -> str:
        return normalise(self._pieces.decode(list(tokens)))  # a model can spell a line feed in bytes

    def starts_word(self, token: int) -> bool:
        return self._pieces.id_to_piece(token).startswith("\u2581")
