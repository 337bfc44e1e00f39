"""Alignment, vocabulary reduction and unknown words."""

import math
import random
from collections import Counter

import numpy as np
import pytest
import torch

import nmt_core
from nmt_core.config import RunConfig, TokenizerConfig
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.preparation import prepare
from nmt_core.data.sources import Sources
from nmt_core.data.tokenizer import EOS, PAD, UNK, WordTokenizer
from nmt_core.evaluation import evaluate
from nmt_core.lexicon import alignment
from nmt_core.lexicon.candidates import Lexicon
from nmt_core.training.trainer import Trainer
from nmt_core.vocabulary import encode
from tests.helpers import SMALL, encoded, padded, random_sentences, write_sides


def textbook_em(pairs, iterations):
    table = None
    for _ in range(iterations):
        counts, totals = Counter(), Counter()
        for source, target in pairs:
            for j, word in enumerate(target):
                near = [
                    math.exp(-4 * abs((i + 0.5) / len(source) - (j + 0.5) / len(target))) for i in range(len(source))
                ]
                priors = [
                    (PAD, 0.08),
                    *((origin, 0.92 * one / sum(near)) for origin, one in zip(source, near, strict=True)),
                ]
                shares = [(origin, prior * (table[origin, word] if table else 1)) for origin, prior in priors]
                for origin, share in shares:
                    counts[origin, word] += share / sum(one for _, one in shares)
                    totals[origin] += share / sum(one for _, one in shares)
        table = {link: count / totals[link[0]] for link, count in counts.items()}
    return table


def test_alignment_equals_textbook_em(monkeypatch):
    monkeypatch.setattr(alignment, "_CELLS_AT_ONCE", 30)
    sources, targets = random_sentences(80, longest=5), random_sentences(80, longest=6, seed=1)
    table = alignment.align(encoded(sources, targets), iterations=3)
    found = dict(
        zip(zip(table.sources.tolist(), table.targets.tolist(), strict=True), table.probabilities, strict=True)
    )
    expected = textbook_em([(source[:-1], target[:-1]) for source, target in zip(sources, targets, strict=True)], 3)
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.fixture(scope="module")
def vocabulary(prepared):
    return encode(prepared, TokenizerConfig())[0]


def test_the_lexicon_finds_translations(vocabulary):
    pieces = vocabulary.tokenizer.vocabulary
    for english, german in (("dog", "Hund"), ("house", "Haus"), ("sees", "sieht")):
        assert pieces[vocabulary.lexicon.candidates[pieces.index(f"▁{english}"), 0]] == f"▁{german}"


def test_merged_lexicons_have_a_say_by_the_root_of_their_counts():
    often = Lexicon.learn(encoded([[5, EOS]] * 9 + [[6, EOS]], [[7, EOS]] * 9 + [[9, EOS]]), 10)
    once = Lexicon.learn(encoded([[5, EOS]], [[8, EOS]]), 10)
    merged = often.merged(once)
    assert merged.candidates[5:7, :3].tolist() == [[7, 8, PAD], [9, PAD, PAD]]
    assert merged.probabilities[5:7, :2].tolist() == [[0.75, 0.25], [1, 0]]


def test_a_shortlist_has_the_sources_own_tokens_and_none_of_its_neighbours(vocabulary):
    name, other = vocabulary.tokenizer.encode(["Zbigniew 4711 sees", "The dog sees a house and a cat."])
    (alone,), (together, _) = (
        vocabulary.lexicon.shortlists(padded(batch).numpy(), 2, 5) for batch in ([name], [name, other])
    )
    assert alone[: EOS + 1].tolist() == [0, 1, 2, 3]
    assert set(name) <= set(alone) == set(together)
    assert vocabulary.tokenizer.vocabulary.index("▁Hund") not in together


def test_a_batch_vocabulary_has_every_target_and_estimates_the_whole_softmax(vocabulary):
    lexicon, generator = vocabulary.lexicon, np.random.default_rng(0)
    source, target = np.arange(300, 320), np.arange(400, 430)
    masses = np.sqrt(lexicon.counts[1] + 1.0)
    draws = [lexicon.batch_vocabulary(source, target, 256, generator) for _ in range(300)]
    assert all(len(tokens) == 256 and set(target) <= set(tokens) for tokens, _ in draws)
    estimates = [(masses[tokens] * np.exp(bias)).sum() for tokens, bias in draws]
    assert np.mean(estimates) == pytest.approx(masses.sum(), rel=0.02)
    assert len(lexicon.batch_vocabulary(source, np.arange(100), 64, generator)[0]) == 128


def test_a_model_trained_on_shortlists_translates_with_one_or_without(prepared, tmp_path):
    own = {"model.architecture": "lstm", "model.width": 48, "train.max_updates": 250, "train.shortlist": 128}
    trainer = Trainer(prepared, RunConfig.parse(SMALL | own), tmp_path / "checkpoint")
    trainer.run()
    folder = trainer.write_bundle(tmp_path / "model").folder
    for settings in ({}, {"decode.shortlist": 16, "decode.frequent_words": 30}):
        assert evaluate(nmt_core.load(folder, settings), prepared.rows("test")).bleu > 40


@pytest.mark.parametrize("text", ["Don't (say) “x-ray”, 3.50!", "今日は 良い天気。", "¿Qué?"])
def test_known_words_survive_the_word_tokenizer(text):
    tokenizer = WordTokenizer.train([text] * 2, 300)
    assert tokenizer.decode(tokenizer.encode([text])[0]) == text
    assert tokenizer.encode(["unheard"]) == [[UNK, EOS]]


@pytest.mark.parametrize("architecture", ["lstm", "transformer"])
def test_an_unknown_word_is_looked_up_in_the_lexicon_or_else_copied(tmp_path, architecture):
    """The vocabulary is full of common words, so every rare one is unknown, on both sides."""
    draw = random.Random(0)
    common = [(f"word{number}", f"palabra{number}") for number in range(150)]
    rare = [("tmrw", "mañana"), *((f"rare{number}", f"raro{number}") for number in range(600))]
    lines = [draw.sample([*draw.sample(common, 3), one], 4) for one in rare * 4]
    sides = {code: [" ".join(pair[side] for pair in line) for line in lines] for side, code in enumerate(("en", "es"))}
    sources = Sources.locate(DataConfig(train=write_sides(tmp_path, "c", **sides)), Direction("en", "es"), tmp_path)
    own = {"tokenizer.kind": "word", "tokenizer.vocabulary_size": 304, "train.max_updates": 200}
    torch.manual_seed(0)
    config = RunConfig.parse(SMALL | own | {"model.architecture": architecture})
    trainer = Trainer(prepare(sources, tmp_path, ["dev"]), config, tmp_path / "checkpoint")
    trainer.run()
    folder = trainer.write_bundle(tmp_path / "model").folder
    assert not trainer.vocabulary.tokenizer.knows("mañana")

    def translate(how):
        lines = ["word1 tmrw word2 word3", "word4 word5 word6 zzyzx"]
        return nmt_core.load(folder, {"decode.unknown_words": how}).translate(lines)

    assert translate("replace") == ["palabra1 mañana palabra2 palabra3", "palabra4 palabra5 palabra6 zzyzx"]
    assert [translate(how)[0].split()[1] for how in ("copy", "mark")] == ["tmrw", "⁇"]
