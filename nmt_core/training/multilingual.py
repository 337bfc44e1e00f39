"""A pool of many directions in one vocabulary, and samples of it to train on."""

from itertools import chain, compress, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nmt_core.config import MAX_TOKENS, TokenizerConfig
from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.pool import Link, Pool
from nmt_core.data.tokenizer import TOKENIZERS, Tokenizer
from nmt_core.files import cached_folder, value_digest
from nmt_core.lexicon.candidates import Lexicon
from nmt_core.lexicon.dictionary import Dictionary
from nmt_core.vocabulary import TOKENIZER_SAMPLE_CHARACTERS, Vocabulary

_LARGEST_SAMPLE = 300_000
_SENTENCES_AT_ONCE = 50_000


class EncodedPool:
    """Every column's sentences, end to end. Each follows a spare place, where a tag goes when it is a source."""

    def __init__(self, pool: Pool, folder: Path, tokenizer: Tokenizer) -> None:
        self._links = pool.layout.links
        self._kept = pool.kept_rows()
        self._tokenizer = tokenizer
        self._tokens = np.asarray(np.memmap(folder / "tokens.i32", np.int32, "r"))
        self._lengths = dict[int, NDArray[np.int32]]()
        self._starts = dict[int, NDArray[np.int64]]()
        start = 0
        for column in pool.layout.languages:
            self._lengths[column] = lengths = np.load(folder / f"lengths.{column}.npy")
            ends = start + (lengths + 1).cumsum(dtype=np.int64)
            self._starts[column], start = ends - lengths, ends[-1]
        self.sample_size = min(pool.summary.pairs["train"], _LARGEST_SAMPLE)

    def sample(self, temperature: float, random: np.random.Generator) -> EncodedPairs:
        """A direction's share goes by its size to the power 1 / temperature (Arivazhagan et al., 2019)."""
        sizes = np.array([link.pairs * link.weight for link in self._links])
        owners = np.unique([str(link.direction) for link in self._links], return_inverse=True)[1]
        shares = sizes * np.bincount(owners, sizes).clip(min=1)[owners] ** (1 / temperature - 1)
        counts = np.ceil(self.sample_size * shares / shares.sum()).astype(int)
        drawn = [self._draw(*own, random) for own in zip(self._links, self._kept, counts, strict=True)]
        starts, lengths, tags = (np.concatenate(parts) for parts in zip(*drawn, strict=True))
        fits = lengths.max(1) <= MAX_TOKENS
        pairs = EncodedPairs.gathered(self._tokens, starts[fits], lengths[fits])
        pairs.tokens[pairs.starts()[:, 0]] = tags[fits]
        return pairs

    def _draw(
        self, link: Link, kept: NDArray[np.uint8], count: int, random: np.random.Generator
    ) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int64]]:
        rows, (source, target) = np.flatnonzero(np.unpackbits(kept)), link.columns
        rows = np.resize(random.choice(rows, min(count, len(rows)), replace=False), count)
        starts = np.stack([self._starts[source][rows] - 1, self._starts[target][rows]], axis=1)
        lengths = np.stack([self._lengths[source][rows] + 1, self._lengths[target][rows]], axis=1)
        return starts, lengths, np.full(count, self._tokenizer.tag(link.direction.target)[0])


def encode_pool(pool: Pool, config: TokenizerConfig) -> tuple[Vocabulary, EncodedPool]:
    folder = cached_folder(pool.folder / f"tokens-{value_digest(config.flat())}", lambda new: _fill(new, pool, config))
    vocabulary = Vocabulary.stored(config, folder.joinpath, multilingual=True)
    return vocabulary, EncodedPool(pool, folder, vocabulary.tokenizer)


def _fill(folder: Path, pool: Pool, config: TokenizerConfig) -> None:
    trained = dict[int, NDArray[np.uint8]]()  # held-out sentences shape neither the pieces nor the shortlists
    for link, kept in zip(pool.layout.links, pool.kept_rows(), strict=True):
        trained |= {column: kept | trained.get(column, kept) for column in link.columns}
    step = 1 + (pool.summary.distinct_characters or 0) // TOKENIZER_SAMPLE_CHARACTERS
    text = (compress(pool.column(column), np.unpackbits(bits)) for column, bits in trained.items())
    sample = list(islice(chain.from_iterable(text), 0, None, step))
    tokenizer = TOKENIZERS[config.kind].train(sample, config.vocabulary_size, pool.languages)

    counts = {language: np.zeros(len(tokenizer), np.int64) for language in pool.languages}
    with (folder / "tokens.i32").open("wb") as file:
        for column, language in pool.layout.languages.items():
            lines = pool.column(column)
            lengths = list[int]()
            counted = np.unpackbits(trained[column])
            while encoded := tokenizer.encode(list(islice(lines, _SENTENCES_AT_ONCE))):
                file.write(np.fromiter(chain.from_iterable([0, *tokens] for tokens in encoded), np.int32).tobytes())
                own = np.fromiter(chain.from_iterable(compress(encoded, counted[len(lengths) :])), np.int32)
                counts[language] += np.bincount(own, minlength=len(tokenizer))
                lengths += map(len, encoded)
            np.save(folder / f"lengths.{column}.npy", np.array(lengths, np.int32))
    lexicon = Lexicon.learn(EncodedPool(pool, folder, tokenizer).sample(1, np.random.default_rng(0)), len(tokenizer))
    Vocabulary(tokenizer, lexicon, Dictionary({}) if config.kind == "word" else None, counts).store(folder)
