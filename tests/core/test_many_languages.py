"""Multi-way corpora, the pool of a multilingual model, pivots, and text that models make."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest

from nmt_core.config import RunConfig, TokenizerConfig
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.identification import wrong_language_share
from nmt_core.data.pool import prepare_pool
from nmt_core.data.preparation import prepare
from nmt_core.data.sources import Sources
from nmt_core.data.synthesis import back_translated, distilled
from nmt_core.training.course import BACK_TRANSLATED, Course
from nmt_core.training.multilingual import encode_pool
from tests.helpers import write_sides


def multi_way(folder, languages, layout="files"):
    """Some sentences repeat in one language and not in the others."""
    sides = {
        code: [f"{code} {number % (2400 - 150 * at)} text" for number in range(2400)]
        for at, code in enumerate(languages)
    }
    if layout == "files":
        pattern = write_sides(folder, "c", **sides)
    else:
        (folder / "c.tsv").write_text("\n".join(map("\t".join, [languages, *zip(*sides.values(), strict=True)])))
        pattern = str(folder / "c.tsv")
    data = DataConfig(train=pattern, identify_languages=False)
    return [Sources.locate(data, Direction(*pair), folder) for pair in permutations(languages, 2)]


def sentences(prepared, *splits):
    return {text for split in splits for pair in prepared.pairs(split) for text in pair}


def pooled_pairs(pool, temperature=1):
    vocabulary, encoded = encode_pool(pool, TokenizerConfig(vocabulary_size=400))
    pairs, tokenizer = encoded.sample(temperature, np.random.default_rng(0)), vocabulary.tokenizer
    sides = [side.tolist() for side in np.split(pairs.tokens, pairs.starts().ravel()[1:])]
    return [
        (tokenizer.vocabulary[source[0]], *map(tokenizer.decode, (source, target)))
        for source, target in zip(sides[::2], sides[1::2], strict=True)
    ]


@pytest.mark.parametrize(
    ("languages", "layout"),
    [(["en", "nl", "de"], "files"), (["de", "it", "ro"], "files"), (["en", "nl", "de"], "table")],
)
def test_a_sentence_held_out_for_one_direction_is_trained_on_in_none(tmp_path, languages, layout):
    everyone = multi_way(tmp_path, languages, layout)
    each = [prepare(sources, tmp_path) for sources in everyone]
    held_out = set().union(*(sentences(one, "dev", "gate") for one in each))
    assert all(one.summary.pairs["dev"] > 20 < one.summary.pairs["gate"] for one in each)
    assert not held_out & set().union(*(sentences(one, "train") for one in each))
    assert not held_out & {
        text for _, *pair in pooled_pairs(prepare_pool(everyone[1:], everyone[:1], tmp_path)) for text in pair
    }


def test_a_pool_keeps_each_language_once_and_gives_tagged_pairs_of_trained_directions_only(tmp_path):
    everyone = multi_way(tmp_path, ["en", "nl", "de", "it"])
    pool = prepare_pool(everyone[1:], everyone[:1], tmp_path)
    assert len(list(pool.folder.glob("column.*"))) == 4
    real = {
        (f"<2{one.direction.target}>", *pair) for one in everyone[1:] for pair in prepare(one, tmp_path).pairs("train")
    }
    drawn = set(pooled_pairs(pool))
    assert drawn <= real and len(drawn) > 0.9 * len(real)


@pytest.mark.parametrize(("temperature", "ratio"), [(1, 16), (2, 4), (4, 2)])
def test_temperature_evens_the_directions_out(tmp_path, temperature, ratio):
    for code, size in (("de", 3200), ("it", 200)):
        write_sides(
            tmp_path, f"c.en-{code}", **{side: [f"{side} {code} {n}" for n in range(size)] for side in ("en", code)}
        )
    held_out = write_sides(tmp_path, "held", en="a", de="b", it="c")
    data = DataConfig(train=f"{tmp_path}/c.{{pair}}.{{lang}}", dev=held_out, gate=held_out)
    pool = prepare_pool([Sources.locate(data, Direction("en", code), tmp_path) for code in ("de", "it")], [], tmp_path)
    tags = Counter(tag for tag, *_ in pooled_pairs(pool, temperature))
    assert tags["<2de>"] / tags["<2it>"] == pytest.approx(ratio, rel=0.02)


def test_output_in_the_wrong_language_is_counted():
    german, dutch = "Wie wird das Wetter morgen in Berlin?", "Hoe wordt het weer morgen in Berlijn?"
    assert wrong_language_share([german, dutch, german, german], [german] * 4, "de", ["en", "nl", "de"]) == 0.25
    assert wrong_language_share([dutch], [german], "de", []) is None
    assert wrong_language_share([dutch], [german], "xx", ["xx", "nl"]) is None


def shout(lines):
    return (line.upper() for line in lines)


def test_distillation_replaces_training_targets_once_and_leaves_the_rest(prepared):
    student = distilled(prepared, "teacher", shout)
    assert list(student.pairs("train")) == [(source, source.upper()) for source, _ in prepared.pairs("train")]
    assert student.rows("dev") == prepared.rows("dev")
    assert distilled(prepared, "teacher", None) == student != distilled(prepared, "another", shout)


def test_back_translation_adds_only_unseen_text_tagged_and_at_its_weight(prepared, tmp_path):
    known = [next(prepared.pairs(split)).target for split in ("train", "dev", "gate", "test")]
    new = [f"Ein neuer Satz, Nummer {number}." for number in range(100)]
    pattern = write_sides(tmp_path, "text", en="a", de=[*new, "", *known, known[1].upper(), new[0]])
    sources = Sources.locate(DataConfig(train=pattern, monolingual=pattern), Direction("en", "de"), tmp_path)
    joined = back_translated(prepared, sources, "model", shout)
    assert list(joined.pairs("train")) == [*prepared.pairs("train"), *((line.upper(), line) for line in new)]
    course = Course.of(joined, RunConfig.parse({"tokenizer.vocabulary_size": 640, "train.synthetic_weight": 3}))
    assert sum(int((source[0] == BACK_TRANSLATED).sum()) for source, _ in course.batches(True).epoch()) == 300
