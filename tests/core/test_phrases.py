"""The phrase-based system, each part against a definition worked out by brute force."""

from itertools import pairwise, permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

import nmt_core
from nmt_core.config import PhraseConfig, PhraseWeights, RunConfig
from nmt_core.data.tokenizer import BOS, EOS
from nmt_core.evaluation import evaluate
from nmt_core.phrases import extraction
from nmt_core.phrases.hashing import Index
from nmt_core.phrases.language_model import LanguageModel, after, estimate, log_probability
from nmt_core.phrases.model import PhraseModel, learn_phrases
from nmt_core.phrases.stack import Weights, decode
from nmt_core.training.run import start_run
from tests.helpers import encoded, random_sentences


def test_symmetrising_grows_from_agreement_and_ends_with_lone_links():
    links = extraction.symmetrised(np.array([0, 0, -1, 3, 0], np.int32), np.array([0, -1, -1, -1], np.int32))
    # 0-1 touches the agreed 0-0, 3-3 joins two unaligned words, and 0-4 does neither.
    assert np.argwhere(links).tolist() == [[0, 0], [0, 1], [3, 3]]


@given(arrays(bool, (5, 6)))
def test_extraction_finds_exactly_the_boxes_that_no_link_leaves(links):
    def is_consistent(start, end, first, last):
        inside = links[start:end, first:last].sum()
        return 0 < inside == links[start:end].sum() == links[:, first:last].sum()

    boxes = (box for box in product(range(6), range(6), range(7), range(7)) if box[1] - box[0] <= 3 >= box[3] - box[2])
    assert sorted(extraction.consistent_spans(links, 3)) == [box for box in boxes if is_consistent(*box)]


def test_the_language_model_sums_to_one_after_any_context():
    sentences = random_sentences(400, vocabulary=9)
    keys, scores = estimate(np.concatenate(sentences).astype(np.int32), np.array([*map(len, sentences)], np.int32), 12)
    model = LanguageModel(Index.of(keys), scores)
    for sentence in [*sentences[:5], *random_sentences(20, vocabulary=12, seed=1)]:
        state = BOS
        for token in sentence[:-1]:
            total = sum(np.exp(log_probability(model, state, np.int32(following))) for following in range(12))
            assert total == pytest.approx(1, abs=1e-4)
            state = after(state, np.int32(token))


def test_a_wide_stack_finds_the_best_of_every_segmentation_order_and_translation():
    sources = random_sentences(300, vocabulary=8, longest=5)
    targets = [[*(token + 4 + (token + len(one)) % 2 for token in one[-2::-1]), EOS] for one in sources]
    model = PhraseModel(
        PhraseConfig(longest_phrase=2), learn_phrases(encoded(sources, targets), PhraseConfig(longest_phrase=2), 13)
    )
    table, weights = model.table, Weights(**PhraseWeights(reordering=0).model_dump())

    def score(spans, entries):
        own, state, total = table.scores[list(entries)].sum(0), BOS, 0
        tokens = np.concatenate([table.targets[table.bounds[entry] : table.bounds[entry + 1]] for entry in entries])
        for token in [*tokens, np.int32(EOS)]:
            total, state = total + log_probability(model.language_model, state, token), after(state, token)
        jumps = sum(abs(start - end) for (start, _), (_, end) in zip(spans, [(0, 0), *spans], strict=False))
        jumps += 3 - spans[-1][1]
        translation = own[0] + weights.inverse * own[1] + weights.lexical * own[2] + weights.phrase * len(spans)
        return translation + weights.language_model * total + weights.word * len(tokens) - weights.distortion * jumps

    for source in np.array([[4, 5, 6], [7, 7, 4], [6, 4, 5]], np.int32):
        best = max(
            score(order, entries)
            for cuts in ([0, 1, 2, 3], [0, 2, 3], [0, 1, 3])
            for order in permutations(pairwise(cuts))
            for entries in product(
                *(np.flatnonzero(table.sources.keys == extraction.key_of(source[a:b])) for a, b in order)
            )
        )
        assert decode(table, model.language_model, weights, source, 500, 20)[1].max() == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("kind", ["subword", "word"])
def test_it_learns_the_corpus_and_copies_what_it_never_saw(prepared, tmp_path, kind):
    run = start_run(
        prepared, RunConfig.parse({"model.architecture": "phrase", "tokenizer.kind": kind}), tmp_path / "none"
    )
    assert run.run()
    translator = nmt_core.load(run.write_bundle(tmp_path / "model").folder)
    assert evaluate(translator, prepared.rows("test")).bleu > 35
    assert "Qwzx" in translator.translate(["The man sees Qwzx."])[0]
