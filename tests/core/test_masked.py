"""The non-autoregressive model, held to the contract of the others wherever that has a meaning for it."""

import pytest
import torch

import nmt_core
from nmt_core.bundle import Bundle
from nmt_core.config import DecodeConfig, RunConfig
from nmt_core.data.batches import Batch, Batches, Rows
from nmt_core.data.tokenizer import EOS, PAD
from nmt_core.evaluation import evaluate
from nmt_core.models.dropout import Dropout
from nmt_core.models.masked import MASK
from nmt_core.search.base import Effort
from nmt_core.search.mask_predict import MaskPredict
from nmt_core.training.trainer import Trainer
from tests.helpers import SMALL, encoded, learn_to_reverse, padded, random_model, random_sentences, request_for

VARIANT = "masked multihead"


def alone(model, source, shown):
    def rows(sentence):
        return Rows(torch.tensor([sentence]), torch.arange(len(sentence))[None], torch.ones(1, len(sentence)))

    return model.features_and_penalty(Batch(rows(source), rows(shown), shown=torch.tensor([shown])), Dropout())


def found_by(members, sources, **settings):
    return MaskPredict(members).search(request_for(sources), DecodeConfig(**settings), Effort())


@torch.no_grad()
def test_revising_drafts_and_predicting_lengths_equal_the_training_pass():
    model, sources = random_model(VARIANT), random_sentences(3)
    drafts = [[MASK, *sentence] for sentence in random_sentences(6, seed=1)]
    memory, lengths = model.read(padded(sources), None)
    features = model.revise(padded(drafts).view(3, 2, -1), memory)[0].view(6, -1, model.width)
    for number, draft in enumerate(drafts):
        expected, penalty = alone(model, sources[number // 2], draft)
        torch.testing.assert_close(features[number, : len(draft)], expected[0], atol=2e-4, rtol=1e-4)
        assert -0.5 * lengths[number // 2, len(draft)] == pytest.approx(penalty.item(), abs=1e-4)


@torch.no_grad()
def test_packing_and_padding_change_no_loss():
    model, sources, targets = random_model(VARIANT), random_sentences(61), random_sentences(61, seed=1)
    total = 0
    for tensors in Batches(encoded(sources, targets), 128, packed=True).epoch():
        batch = Batch.of(*tensors)
        features, penalty = model.features_and_penalty(batch._replace(shown=batch.target.tokens), Dropout())
        assert features.isfinite().all()
        total += features[batch.target.tokens != PAD][:, 0].sum() + penalty
    each = (alone(model, *pair) for pair in zip(sources, targets, strict=True))
    torch.testing.assert_close(
        total, sum(features[0, :, 0].sum() + penalty for features, penalty in each), rtol=1e-4, atol=0
    )


def test_it_is_asked_for_exactly_the_tokens_that_it_is_not_shown():
    batch = Batch.of(*next(Batches(encoded(random_sentences(99), random_sentences(99, seed=1)), 512, True).stream()))
    posed = random_model(VARIANT).pose(batch, torch.Generator().manual_seed(0))
    assert torch.equal(torch.where(posed.shown == MASK, posed.target.tokens, posed.shown), batch.target.tokens)
    assert torch.equal(posed.target.tokens != PAD, posed.shown == MASK)
    assert 0.4 < (posed.shown == MASK).sum() / (batch.target.tokens > EOS).sum() < 0.95


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("rounds", [1, 4])
def test_batch_mates_change_no_translation(size, rounds):
    members, sources = [random_model(VARIANT, seed=seed) for seed in range(size)], random_sentences(6)
    together = [ranked[0].tokens for ranked in found_by(members, sources, rounds=rounds)]
    assert together == [found_by(members, [source], rounds=rounds)[0][0].tokens for source in sources]
    assert all(tokens and min(tokens) > EOS for tokens in together)


@pytest.mark.parametrize("rounds", [1, 3])
def test_it_learns_to_reverse_a_sentence(rounds):
    model, sources, targets = learn_to_reverse(VARIANT)
    wanted = [[token for at, token in enumerate(one[:-1]) if not at or token != one[at - 1]] for one in targets]
    assert (
        sum(
            ranked[0].tokens == one
            for ranked, one in zip(found_by([model], sources, rounds=rounds), wanted, strict=True)
        )
        >= 45
    )


def test_its_bundle_decodes_in_int8_with_a_shortlist_and_joins_no_other_family(prepared, bundles, tmp_path):
    config = RunConfig.parse(SMALL | {"model.architecture": "masked", "train.max_updates": 250})
    (trainer := Trainer(prepared, config, tmp_path / "checkpoint", "cpu")).run()
    bundle = trainer.write_bundle(tmp_path / "model")
    plain, fast = (
        evaluate(nmt_core.load(bundle.folder, settings), prepared.rows("test")).bleu
        for settings in ({}, {"decode.precision": "int8", "decode.shortlist": 32})
    )
    assert plain > 15 and fast == pytest.approx(plain, abs=4)
    with pytest.raises(nmt_core.errors.InputError, match="a family"):
        Bundle.combine(tmp_path / "mixed", [bundle, bundles["fair"]], DecodeConfig())
