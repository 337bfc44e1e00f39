"""What a run trains on: a vocabulary, and batches with their tags, context and weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from nmt_core.bundle import Bundle
from nmt_core.config import RunConfig
from nmt_core.data.batches import Batches, Editions
from nmt_core.data.context import keeps_context, read_set, stored_vectors
from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.pool import Pool
from nmt_core.data.prepared import Prepared
from nmt_core.data.splits import Row
from nmt_core.data.tokenizer import BOS
from nmt_core.errors import InputError
from nmt_core.files import cached_folder, value_digest
from nmt_core.training.multilingual import encode_pool
from nmt_core.vocabulary import Vocabulary, encode

BACK_TRANSLATED = BOS
"""The tag of a source that a model made (Caswell et al., 2019). Every tokenizer has it, and no source does."""


@dataclass(frozen=True)
class Course:
    vocabulary: Vocabulary
    pairs: int
    batches: Callable[[bool], Batches | Editions]
    """Given whether rows may be packed."""

    @classmethod
    def of(cls, prepared: Prepared, config: RunConfig, parent: Bundle | None = None) -> "Course":
        summary, train, context = prepared.summary, config.train, config.context
        if not parent and context.sentences and not summary.documents:
            raise InputError("context.sentences needs running text. Set data.documents=true if it is that.")
        if not parent and context.vectors and not summary.vector_size:
            raise InputError("context.vectors needs a vector for each training pair. Set data.vectors.train.")
        if isinstance(prepared, Pool):
            return cls._multilingual(prepared, config)
        vocabulary, pairs = encode(prepared, config.tokenizer, parent)
        if vocabulary.tokenizer.languages or context.sentences or summary.back_translated:
            key = value_digest(config.tokenizer.flat(), parent and parent.weights_digest, context.sentences)
            fill = partial(_write_dressed, prepared, vocabulary, context.sentences)
            pairs = EncodedPairs.open(cached_folder(prepared.folder / f"dressed-{key}", fill))
        if summary.back_translated:
            pairs = replace(pairs, parts=[*pairs.parts[:-1], (pairs.parts[-1][0], train.synthetic_weight)])
        if context.vectors:
            pairs = replace(pairs, vectors=stored_vectors(prepared.path("train")))
        return cls(vocabulary, len(pairs), lambda packed: Batches(pairs, train.batch_tokens, packed, train.seed))

    @classmethod
    def _multilingual(cls, pool: Pool, config: RunConfig) -> "Course":
        vocabulary, encoded = encode_pool(pool, config.tokenizer)
        train, pairs = config.train, pool.summary.pairs["train"]

        def draw(number: int) -> EncodedPairs:
            return encoded.sample(train.temperature, np.random.default_rng([train.seed, number]))

        share = encoded.sample_size / pairs
        return cls(vocabulary, pairs, lambda packed: Editions(draw, train.batch_tokens, packed, train.seed, share))


def _write_dressed(prepared: Prepared, vocabulary: Vocabulary, previous: int, folder: Path) -> None:
    """The pairs with all that their sources carry besides the sentence. The lexicon is learned without."""
    summary, tag = prepared.summary, vocabulary.tokenizer.tag(prepared.summary.direction.target)
    tags = [tag] * len(summary.parts)
    if summary.back_translated:
        tags[-1] = [*tag, BACK_TRANSLATED]
    parts = [
        (size, weight, partial(vocabulary.sources, tags=own, previous=previous))
        for (size, weight), own in zip(summary.parts, tags, strict=True)
    ]
    rows: Iterator[Row] = (
        row if keeps_context(number) else [str(row[0]), row[1]]
        for number, row in enumerate(read_set(prepared.path("train")))
    )
    EncodedPairs.write(folder, rows, parts, vocabulary.tokenizer.encode)
