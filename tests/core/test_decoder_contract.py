"""What every architecture and attention type must do, each checked against an independent answer."""

from functools import partial
from itertools import product

import pytest
import torch

from nmt_core.config import DecodeConfig
from nmt_core.data.batches import Batch, Batches, Rows
from nmt_core.data.tokenizer import BOS, EOS, PAD
from nmt_core.models.dropout import Dropout
from nmt_core.search.base import Effort
from nmt_core.search.decoder import SearchShape
from nmt_core.search.ensemble import Ensemble
from nmt_core.search.stepwise import search
from tests.helpers import (
    VARIANTS,
    best_tokens,
    encoded,
    learn_to_reverse,
    padded,
    random_model,
    random_sentences,
    request_for,
)

each_variant = pytest.mark.parametrize("variant", VARIANTS)
each_decoder = pytest.mark.parametrize("variant", [*VARIANTS, "ensemble"])


def members_of(variant, vocabulary=20):
    variants = ["transformer multihead", "lstm additive", "convolutional dot"] if variant == "ensemble" else [variant]
    return [random_model(one, vocabulary, seed) for seed, one in enumerate(variants)]


def decoder_of(members):
    return Ensemble(members) if len(members) > 1 else members[0]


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
        slots = slice(step * beam, (step + 1) * beam)
        features, attention = decoder.step(prefixes[:, :, -1], torch.full((3, beam), step), slots, memory, state)
        for row, place in product(range(3), range(beam)):
            expected = full_pass(members, sources[row], [*prefixes[row, place, 1:].tolist(), EOS])[-1]
            torch.testing.assert_close(
                decoder.output_layer()(features, None)[row, place], expected, atol=2e-4, rtol=1e-4
            )
            assert attention.mean(1)[row, place, : len(sources[row])].sum() == pytest.approx(1)
        parents = (torch.randint(beam, (3, beam), generator=random) + torch.arange(3)[:, None] * beam).flatten()
        state.follow(parents, slots.stop)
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


def exhaustive(members, source, words, longest, score):
    """Every translation of up to `longest` words, best first."""
    every = (list(tokens) for length in range(1, longest + 1) for tokens in product(words, repeat=length))
    scored = [(tokens, score(log_likelihood(members, source, [*tokens, EOS]), tokens)) for tokens in every]
    return sorted(scored, key=lambda pair: -pair[1])


def assert_ranked_alike(found, expected):
    assert [one[:2] for one in found] == [(tokens, pytest.approx(score, abs=1e-3)) for tokens, score in expected]


@each_decoder
@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0])
@pytest.mark.parametrize(("name", "words", "beam"), [("beam", [4, 5, 6], 128), ("queue", [4, 5], 16)])
def test_a_wide_search_finds_the_n_best_of_exhaustive_search(variant, length_penalty, name, words, beam):
    members, sources = members_of(variant, words[-1] + 1), random_sentences(3, words[-1] + 1)
    config = DecodeConfig(search=name, beam_size=beam, n_best=3, length_penalty=length_penalty, stopping="certified")
    for source, found in zip(sources, search(decoder_of(members), request_for(sources, 4), config), strict=True):
        expected = exhaustive(
            members, source, words, 3, lambda total, tokens: total / (len(tokens) + 1) ** length_penalty
        )
        assert_ranked_alike(found, expected[:3])


@each_decoder
@pytest.mark.parametrize("name", ["beam", "queue"])
@torch.no_grad()
def test_penalties_and_reward_follow_their_formulas(variant, name):
    members, sources = members_of(variant, vocabulary=6), random_sentences(3, vocabulary=6, longest=4)
    decoder, terms = decoder_of(members), {"length_offset": 5, "coverage_penalty": 0.2, "length_reward": 0.7}
    config = DecodeConfig(search=name, beam_size=16, n_best=14, length_penalty=0.6, stopping="certified", **terms)

    def score(source, total, tokens):
        memory, length = decoder.encode(padded([source])), len(tokens) + 1
        state = decoder.new_state(memory, SearchShape(1, 1, length))
        received = sum(
            decoder.step(torch.tensor([[token]]), torch.tensor([[at]]), slice(at, at + 1), memory, state)[1].mean(1)
            for at, token in enumerate([BOS, *tokens])
        )
        coverage = received.clamp(0.01, 1).log().sum().item()
        return total / ((5 + length) / 6) ** 0.6 + 0.2 * coverage + 0.7 * min(length, len(source))

    for source, found in zip(sources, search(decoder, request_for(sources, 4), config), strict=True):
        assert_ranked_alike(found, exhaustive(members, source, [4, 5], 3, partial(score, source)))


@each_decoder
@pytest.mark.parametrize("name", ["beam", "cube", "queue"])
def test_certified_stopping_returns_what_running_to_the_limit_does(variant, name):
    decoder, request = decoder_of(members_of(variant, vocabulary=8)), request_for(random_sentences(8, vocabulary=8), 14)
    efforts = {"certified": Effort(), "limit": Effort()}
    for terms in (
        {"length_penalty": 1},
        {"length_penalty": 0, "length_reward": 1, "coverage_penalty": 0.1, "n_best": 2},
    ):
        certified, limit = (
            search(decoder, request, DecodeConfig(search=name, beam_size=3, stopping=stopping, **terms), effort)
            for stopping, effort in efforts.items()
        )
        for found, expected in zip(certified, limit, strict=True):
            assert_ranked_alike(found, [one[:2] for one in expected])
    assert efforts["certified"].steps <= efforts["limit"].steps


@each_decoder
@pytest.mark.parametrize("name", ["beam", "cube", "queue"])
def test_a_shortlist_renormalises_over_each_sentences_own_words(variant, name):
    members, sources, words = members_of(variant), random_sentences(3), [[7], [12], [19]]
    shortlists = padded([[0, 1, 2, 3, *own, *[PAD] * 59] for own in words])
    config = DecodeConfig(search=name, length_penalty=0, n_best=3, stopping="certified")
    found = search(decoder_of(members), request_for(sources, 4, shortlists=shortlists), config)
    for source, own, ranked in zip(sources, words, found, strict=True):
        expected = []
        for length in (1, 2, 3):
            each = [full_pass([one], source, [*own * length, EOS])[:, [1, 2, EOS, *own]].softmax(-1) for one in members]
            total = torch.stack(each).mean(0).log()[range(length + 1), [*[3] * length, 2]].sum().item()
            expected.append((own * length, total))
        assert_ranked_alike(ranked, sorted(expected, key=lambda pair: -pair[1]))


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
        for name in ("beam", "cube", "queue"):
            assert best_tokens(decoder_of(members), [source], limit, search=name, beam_size=1) == [tokens]


@each_decoder
@pytest.mark.parametrize(
    "settings",
    [{}, {"stopping": "certified", "pruning": 2, "coverage_penalty": 0.1}, {"search": "cube"}, {"search": "queue"}],
    ids=str,
)
def test_batch_mates_change_no_translation(variant, settings):
    translate = partial(best_tokens, decoder_of(members_of(variant, vocabulary=150)), beam_size=3, **settings)
    sources = [*random_sentences(4, vocabulary=150), [*range(4, 18), EOS]]
    assert translate(sources) == [translate([source])[0] for source in sources]


@each_variant
def test_it_learns_to_reverse_a_sentence(variant):
    model, sources, targets = learn_to_reverse(variant)
    assert sum([*one, EOS] == target for one, target in zip(best_tokens(model, sources), targets, strict=True)) >= 45
