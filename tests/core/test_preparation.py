import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_core.config import TokenizerConfig
from nmt_core.data.batches import Batch, Batches
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.preparation import prepare
from nmt_core.data.sources import Sources
from nmt_core.data.text import normalise
from nmt_core.data.tokenizer import UNK, SubwordTokenizer
from nmt_core.errors import InputError
from nmt_core.vocabulary import encode
from tests.helpers import encoded, random_sentences, write_sides


def prepare_pairs(folder, pairs, direction="en-de", needs=("dev", "gate"), **given_sets):
    locations = {}
    for split, own in {"train": pairs, **given_sets}.items():
        english, german = zip(*own, strict=True)
        locations[split] = write_sides(folder, split, en=english, de=german)
    return prepare(Sources.locate(DataConfig(**locations), Direction.parse(direction), folder), folder, needs)


def numbered(count):
    return [(f"sentence {number}", f"Satz {number}") for number in range(count)]


def splits(prepared):
    return {split: set(prepared.pairs(split)) for split in ("train", "dev", "gate")}


def test_every_drop_is_counted_under_its_reason(tmp_path):
    faulty = [
        ("", "leer"),
        ("long " * 300, "lang " * 300),
        ("Yes.", "Das ist ein viel zu langer Satz, um dasselbe zu bedeuten wie dieses eine Wort."),
        ("sentence  1", "Satz 1"),
        ("A DOG runs !", "anders"),
        ("other", "ein Hund läuft"),
    ]
    prepared = prepare_pairs(tmp_path, numbered(10) + faulty, needs=[], test=[("A dog runs.", "Ein Hund läuft.")])
    assert list(prepared.pairs("train")) == numbered(10)
    assert prepared.summary.read == 16
    assert +Counter(prepared.summary.dropped) == {
        "empty_side": 1,
        "too_long": 1,
        "length_ratio": 1,
        "duplicate": 1,
        "in_held_out_set": 2,
    }


def test_scripts_that_need_few_characters_are_not_dropped_for_their_ratio(tmp_path):
    pairs = [(f"{'an English sentence takes many letters ' * 3}{number}", f"汉字很少{number}") for number in range(50)]
    assert prepare_pairs(tmp_path, pairs, needs=[]).summary.pairs["train"] == 50


def test_held_out_sets_survive_reordering_and_reversal(tmp_path):
    pairs = numbered(3000)
    first = splits(prepare_pairs(tmp_path, pairs))
    assert all(40 < len(first[split]) < 120 for split in ("dev", "gate"))
    assert splits(prepare_pairs(tmp_path, random.Random(0).sample(pairs, len(pairs)))) == first
    reverse = splits(prepare_pairs(tmp_path, pairs, "de-en"))
    assert {split: {pair[::-1] for pair in own} for split, own in reverse.items()} == first


@pytest.mark.parametrize("size", [100, 1000, 3000])
def test_a_growing_corpus_never_holds_out_what_was_trained_on(tmp_path, size):
    before, after = (splits(prepare_pairs(tmp_path, numbered(count))) for count in (size, 50_000))
    assert not before["train"] & (after["dev"] | after["gate"])
    assert len(after["dev"]) == 1000
    if size > 2000:
        assert not (before["dev"] | before["gate"]) & after["train"]


def test_no_other_translation_of_a_held_out_sentence_is_trained_on(tmp_path):
    pairs = numbered(1000) + [(source.upper() + "!", f"auch {target}") for source, target in numbered(1000)]
    pairs += [(f"also {source}", target) for source, target in numbered(1000)]
    found = splits(prepare_pairs(tmp_path, pairs))
    for side in (0, 1):
        held_out, trained = (
            {pair[side].lower().strip("!") for pair in own} for own in (found["dev"] | found["gate"], found["train"])
        )
        assert held_out and not held_out & trained


def test_the_cache_follows_content_and_not_paths(tmp_path):
    first = prepare_pairs(tmp_path, numbered(100))
    written = first.path("train").stat().st_mtime_ns
    assert prepare_pairs(tmp_path, numbered(100)).path("train").stat().st_mtime_ns == written
    assert prepare_pairs(tmp_path, numbered(101)).summary.digest != first.summary.digest


def test_training_data_that_is_all_dev_data_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"too few pairs .* 30 in held out set"):
        prepare_pairs(tmp_path, numbered(30), dev=numbered(30))


def test_twenty_lines_get_a_smaller_vocabulary_and_memory_mapped_ids(tmp_path):
    prepared = prepare_pairs(tmp_path, numbered(20))
    vocabulary, pairs = encode(prepared, TokenizerConfig(vocabulary_size=8000))
    tokenizer = vocabulary.tokenizer
    assert 260 < len(tokenizer) < 500
    assert isinstance(pairs.tokens.base, np.memmap)
    assert tokenizer.decode(pairs.tokens[: pairs.lengths[0, 0]].tolist()) == next(prepared.pairs("train")).source


def test_a_vocabulary_too_small_for_the_alphabet_is_raised():
    assert len(SubwordTokenizer.train([chr(0x4E00 + number) * 3 for number in range(500)], 300)) > 760


TOKENIZER = SubwordTokenizer.train(["a small text", "ein kleiner Text"], 300)


@given(st.text().filter(lambda text: "\u2581" not in text))
def test_any_text_survives_the_tokenizer(text):
    (tokens,) = TOKENIZER.encode([normalise(text)])
    assert UNK not in tokens
    assert TOKENIZER.decode(tokens) == normalise(text)


@given(st.integers(1, 300), st.integers(2, 200), st.integers(2, 200), st.booleans())
def test_an_epoch_holds_every_pair_once(count, longest_source, longest_target, packed):
    sources = random_sentences(count, longest=longest_source)
    targets = random_sentences(count, longest=longest_target, seed=1)
    seen = []
    for tensors in Batches(encoded(sources, targets), 256, packed).epoch():
        batch = Batch.of(*tensors)
        for row, segments in enumerate(batch.target.segments):
            for segment in range(1, segments.max() + 1):
                seen.append([side.tokens[row][side.segments[row] == segment].tolist() for side in batch[:2]])
    assert sorted(seen) == sorted(map(list, zip(sources, targets, strict=True)))


def test_packed_batches_are_nearly_full_and_of_few_shapes(prepared):
    _, pairs = encode(prepared, TokenizerConfig())
    epoch = list(Batches(pairs, 1024, packed=True).epoch())
    assert len({(source.shape, target.shape) for source, target in epoch}) <= 2
    assert pairs.lengths[:, 1].sum() / sum(target[0].numel() for _, target in epoch) > 0.85
