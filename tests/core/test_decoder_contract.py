"""What every architecture and attention type must do, each checked against an independent answer."""

from itertools import product

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from nmt_core.config import DecodeConfig, RunConfig
from nmt_core.data.batches import Batch, Batches, Rows
from nmt_core.data.tokenizer import BOS, EOS, PAD
from nmt_core.models import build_model
from nmt_core.models.dropout import Dropout
from nmt_core.search.beam import beam_search
from nmt_core.search.decoder import SearchShape
from nmt_core.search.ensemble import Ensemble
from nmt_core.training.update import Learner
from tests.helpers import SMALL, VARIANTS, encoded, random_model, random_sentences, variant_settings

each_variant = pytest.mark.parametrize("variant", VARIANTS)
each_decoder = pytest.mark.parametrize("variant", [*VARIANTS, "ensemble"])


def members_of(variant, vocabulary=20):
    variants = ["transformer multihead", "lstm additive", "transformer ssru"] if variant == "ensemble" else [variant]
    return [random_model(one, vocabulary, seed) for seed, one in enumerate(variants)]


def decoder_of(members):
    return Ensemble(members) if len(members) > 1 else members[0]


def padded(sentences):
    return pad_sequence([torch.tensor(sentence) for sentence in sentences], batch_first=True)


@torch.no_grad()
def full_pass(members, source, target):
    """[T, V] log-probabilities from the training pass, on this pair alone."""

    def rows(sentence):
        return Rows(torch.tensor([sentence]), torch.arange(len(sentence))[None], torch.ones(1, len(sentence)))

    each = [member.log_probs(member(Batch(rows(source), rows(target)), Dropout()))[0] for member in members]
    return torch.stack(each).exp().mean(0).log()


def log_likelihood(members, source, target):
    return full_pass(members, source, target)[range(len(target)), target].sum().item()


@each_decoder
@torch.no_grad()
def test_stepwise_decoding_equals_the_full_pass_while_the_beam_is_reordered(variant):
    members, sources, beam, steps = members_of(variant), random_sentences(3), 4, 6
    decoder, random = decoder_of(members), torch.Generator().manual_seed(0)
    memory = decoder.encode(padded(sources))
    state = decoder.new_state(memory, SearchShape(3, beam, steps))
    prefixes = torch.full((3, beam, 1), BOS)
    for step in range(steps):
        features, attention = decoder.step(prefixes[:, :, -1], torch.full((3, beam), step), memory, state)
        for row, place in product(range(3), range(beam)):
            expected = full_pass(members, sources[row], [*prefixes[row, place, 1:].tolist(), EOS])[-1]
            torch.testing.assert_close(decoder.log_probs(features)[row, place], expected, atol=2e-4, rtol=1e-4)
            assert attention[row, place, : len(sources[row])].sum() == pytest.approx(1)
        parents = (torch.randint(beam, (3, beam), generator=random) + torch.arange(3)[:, None] * beam).flatten()
        state.follow(parents)
        tokens = torch.randint(EOS + 1, 20, (3, beam, 1), generator=random)
        prefixes = torch.cat([prefixes.flatten(0, 1)[parents].view_as(prefixes), tokens], dim=2)


@each_variant
@torch.no_grad()
def test_packing_and_padding_change_no_loss(variant):
    model, sources, targets = random_model(variant), random_sentences(61), random_sentences(61, seed=1)
    total = 0
    for tensors in Batches(encoded(sources, targets), 128, model.packs_sentences).epoch():
        batch = Batch.of(*tensors)
        log_probs = model.log_probs(model(batch, Dropout()))
        assert log_probs.isfinite().all(), "rows of padding included"
        total += log_probs.gather(2, batch.target.tokens[..., None])[batch.target.tokens != PAD].sum().item()
    alone = sum(log_likelihood([model], *pair) for pair in zip(sources, targets, strict=True))
    assert total == pytest.approx(alone, rel=1e-5)


@each_decoder
@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0])
def test_a_wide_beam_equals_exhaustive_search(variant, length_penalty):
    words, longest = [4, 5, 6], 3
    members, sources = members_of(variant, vocabulary=7), random_sentences(3, vocabulary=7)
    config = DecodeConfig(beam_size=128, length_penalty=length_penalty, stopping="certified")
    found = beam_search(decoder_of(members), padded(sources), config, limits=torch.full((3,), longest + 1))
    for source, hypothesis in zip(sources, found, strict=True):
        score, tokens = max(
            (log_likelihood(members, source, [*tokens, EOS]) / (length + 1) ** length_penalty, list(tokens))
            for length in range(1, longest + 1)
            for tokens in product(words, repeat=length)
        )
        assert hypothesis == (tokens, pytest.approx(score, rel=1e-4))


@each_decoder
def test_a_beam_of_one_takes_the_likeliest_token_at_every_step(variant):
    members, limit = members_of(variant, vocabulary=8), 7
    for source in random_sentences(5, vocabulary=8):
        tokens = []
        while len(tokens) < limit - 1:
            first = EOS if tokens else EOS + 1
            token = first + full_pass(members, source, [*tokens, EOS])[-1, first:8].argmax().item()
            if token == EOS:
                break
            tokens.append(token)
        (found,) = beam_search(decoder_of(members), padded([source]), DecodeConfig(beam_size=1), torch.tensor([limit]))
        assert found.tokens == tokens


@each_decoder
@pytest.mark.parametrize("stopping", ["early", "certified"])
def test_batch_mates_change_no_translation(variant, stopping):
    decoder, config = (decoder_of(members_of(variant, vocabulary=150)), DecodeConfig(beam_size=3, stopping=stopping))
    sources = [*random_sentences(5, vocabulary=150), [*range(4, 30), EOS]]
    together = [found.tokens for found in beam_search(decoder, padded(sources), config)]
    assert together == [beam_search(decoder, padded([source]), config)[0].tokens for source in sources]


@each_variant
def test_it_learns_to_reverse_a_sentence(variant):
    sources = random_sentences(3000, vocabulary=14, longest=7)
    targets = [[*source[-2::-1], EOS] for source in sources]
    config, updates = RunConfig.parse(SMALL | variant_settings(variant) | {"train.dropout": 0}), 250
    model = build_model(config.model, 14)
    model.initialise(torch.Generator().manual_seed(0))
    batches = Batches(encoded(sources[50:], targets[50:]), 384, model.packs_sentences)
    learner = Learner(model, config.train, torch.device("cpu"), batches.mean_tokens)
    for update, batch in zip(range(updates), batches.stream(), strict=False):
        learner.update(*batch, torch.tensor([0.02 * (1 - update / updates), 1.0]))
    found = beam_search(learner.averaged, padded(sources[:50]), DecodeConfig())
    assert sum([*one.tokens, EOS] == target for one, target in zip(found, targets, strict=False)) >= 45
