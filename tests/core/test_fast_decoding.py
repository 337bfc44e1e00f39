"""Each way to decode faster, held to the plain path."""

import copy

import ctranslate2
import pytest
import sentencepiece
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import nmt_core
import nmtsweep
from nmt_core.bundle import Bundle
from nmt_core.config import DecodeConfig, RunConfig
from nmt_core.data.batches import Batch, Batches
from nmt_core.data.tokenizer import BOS, EOS, PAD
from nmt_core.errors import InputError
from nmt_core.evaluation import evaluate
from nmt_core.metrics import score
from nmt_core.models.attention import attend, attention_bias
from nmt_core.models.base import thinned
from nmt_core.models.dropout import Dropout
from nmt_core.runtime import int8, onednn, search_graphs
from nmt_core.runtime.search_graphs import Resident
from nmt_core.search.base import Effort
from nmt_core.search.decoder import SearchShape
from nmt_core.search.ensemble import Ensemble
from nmt_core.search.stepwise import search
from nmt_core.training.trainer import Trainer
from tests.helpers import SMALL, VARIANTS, encoded, needs_gpu, padded, random_model, random_sentences, request_for


def frozen(variant, vocabulary=20, seed=0):
    return random_model(variant, vocabulary, seed).requires_grad_(False)


def test_an_int8_layer_equals_integer_arithmetic_worked_out_plainly():
    torch.manual_seed(0)
    inputs, weight, bias = torch.randn(3, 5, 40), torch.randn(24, 40), torch.randn(24)

    def rounded(rows):
        scales = rows.abs().amax(-1, keepdim=True) / 127
        return (rows / scales).round() * scales

    torch.testing.assert_close(
        int8.Int8Linear.of(weight, bias)(inputs), F.linear(rounded(inputs), rounded(weight), bias)
    )
    assert int8.Int8Linear.of(weight, bias).transposed.dtype == torch.int8
    torch.testing.assert_close(int8.Int8Linear.of(weight, bias)(torch.zeros(1, 40))[0], bias)


@pytest.mark.parametrize("rows", [1, 5])
def test_the_attention_kernel_equals_plain_attention(rows):
    torch.manual_seed(0)
    queries, keys, values = 3 * torch.randn(3, 5, 16), torch.randn(3, 2, 30, 8), torch.randn(3, 2, 30, 8)
    keys[:, :, 23:] = values[:, :, 23:] = torch.nan  # as slots that are not written yet may be
    bias = attention_bias((torch.rand(3, rows, 23) < 0.4) | (torch.arange(23) == 7), torch.float32)
    torch.testing.assert_close(
        int8._attend(queries, keys, values, bias), attend(queries, keys, values, bias), atol=1e-4, rtol=1e-3
    )


def step_log_probs(model, sources):
    memory = model.encode(padded(sources))
    state = model.new_state(memory, SearchShape(len(sources), 1, 3))
    for at, token in enumerate([BOS, 5, 9]):
        tokens = torch.full((len(sources), 1), token)
        features, _ = model.step(tokens, torch.full_like(tokens, at), slice(at, at + 1), memory, state)
    return model.log_probs(features)


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_int8_model_is_close_to_float32_and_heeds_no_batch_mate(variant):
    model, sources = frozen(variant), random_sentences(6)
    for norm in (module for module in model.modules() if isinstance(module, torch.nn.LayerNorm)):
        norm.weight.uniform_(0.5, 1.5, generator=torch.Generator().manual_seed(0))
        norm.bias.uniform_(-0.5, 0.5, generator=torch.Generator().manual_seed(1))
    int8.quantise(quantised := copy.deepcopy(model))
    found, exact = step_log_probs(quantised, sources), step_log_probs(model, sources)
    assert 0 < (found - exact).abs().mean() < 0.06 * exact.std()
    torch.testing.assert_close(step_log_probs(quantised, sources[:1]), found[:1], atol=1e-3, rtol=0)


@pytest.mark.parametrize("variant", VARIANTS)
def test_onednn_changes_no_result(variant, monkeypatch):
    monkeypatch.setattr(onednn, "_SMALLEST_PRODUCT", 0)
    model, sources = frozen(variant), random_sentences(6)
    onednn.use_onednn(routed := copy.deepcopy(model))
    torch.testing.assert_close(step_log_probs(routed, sources), step_log_probs(model, sources), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "settings", [{"precision": "int8", "shortlist": 32}, {"search": "queue"}, {"search": "cube"}], ids=str
)
def test_a_setting_travels_in_the_bundle_and_serves_an_ensemble(bundles, prepared, tmp_path, settings):
    members, rows = [bundles["good"], bundles["fair"]], prepared.rows("test")
    plain = nmt_core.load(Bundle.combine(tmp_path / "plain", members, DecodeConfig()).folder)
    fast = nmt_core.load(Bundle.combine(tmp_path / "fast", members, DecodeConfig(**settings)).folder)
    assert evaluate(fast, rows).bleu > evaluate(plain, rows).bleu - 5
    assert fast.system.effort.softmax_cells < plain.system.effort.softmax_cells


def test_cube_pruning_lends_a_softmax_to_those_that_end_in_the_same_token():
    """This model heeds only the last token, so the loan is exact."""
    model, request = frozen("lstm dot", vocabulary=8), request_for(random_sentences(4, vocabulary=8), 8)
    model.step = lambda tokens, *_: (model.embed(tokens).roll(1, -1), None)
    efforts = {"beam": Effort(), "cube": Effort()}
    beam, cube = (
        search(model, request, DecodeConfig(search=name, n_best=3), effort) for name, effort in efforts.items()
    )
    assert [[one.score for one in ranked] for ranked in cube] == [
        pytest.approx([one.score for one in ranked]) for ranked in beam
    ]
    assert efforts["cube"].softmax_rows < 0.8 * efforts["beam"].softmax_rows


def test_pruning_ends_a_search_sooner_at_little_cost(bundles, prepared):
    def run(**settings):
        translator = nmt_core.load(bundles["good"].folder, {f"decode.{key}": value for key, value in settings.items()})
        return evaluate(translator, prepared.rows("test")).bleu, translator.system.effort.steps

    (whole, steps), (pruned, fewer) = run(stopping="limit"), run(stopping="limit", pruning=2)
    assert fewer < 0.7 * steps and pruned > whole - 2


def test_layers_are_dropped_evenly_and_never_the_first():
    assert [thinned(range(6), share) for share in (0, 0.34, 0.5, 1)] == [
        [0, 1, 2, 3, 4, 5],
        [0, 1, 3, 4],
        [0, 2, 4],
        [0],
    ]


@pytest.mark.parametrize("variant", ["transformer multihead", "lstm bilinear"])
def test_a_layer_skipped_in_training_equals_one_dropped_for_decoding(variant):
    model = frozen(variant)
    batch = Batch.of(
        *next(Batches(encoded(random_sentences(9), random_sentences(9)), 256, model.packs_sentences).stream())
    )
    skipped, whole = model(batch, Dropout(gates=torch.zeros(9))), model(batch, Dropout(gates=torch.ones(9)))
    torch.testing.assert_close(whole, model(batch, Dropout()))
    model.drop_layers(0.5, 0.5)
    torch.testing.assert_close(skipped, model(batch, Dropout()))
    assert not torch.allclose(skipped, whole)


class TapeRecorder:
    """Does on a CPU what a CUDA graph does: Python runs once, and a replay repeats its operations in place."""

    recorded = 0

    def __init__(self, device):
        pass

    def record(self, function):
        tape, is_fresh = [], True

        class Taping(TorchDispatchMode):
            def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
                assert "_local_scalar_dense" not in str(operation), "a graph cannot read a value on the host"
                assert "lift_fresh" not in str(operation) or arguments[0].dim() == 0, "nor copy one from it"
                tape.append((operation, arguments, keywords or {}, operation(*arguments, **keywords or {})))
                return tape[-1][-1]

        def replay():
            nonlocal is_fresh
            for operation, arguments, keywords, old in () if is_fresh else tape:  # recording has run it once already
                for kept, new in zip(tree_leaves(old), tree_leaves(operation(*arguments, **keywords)), strict=True):
                    if isinstance(kept, torch.Tensor) and kept.data_ptr() != new.data_ptr():
                        assert kept.shape == new.shape
                        kept.copy_(new)
            is_fresh = False

        with Taping():
            function()
        TapeRecorder.recorded += 1
        return replay


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("extras", [False, True], ids=["plain", "with every option"])
def test_replayed_graphs_equal_eager_search_and_serve_the_next_trial(monkeypatch, device, extras):
    if device == "cpu":
        monkeypatch.setattr(search_graphs, "Recorder", TapeRecorder)
    options = {"n_best": 2, "coverage_penalty": 0.1, "pruning": 5, "length_reward": 0.1} if extras else {}
    config, residents = DecodeConfig(beam_size=3, **options), set()
    for trial in range(4):
        members = [
            frozen(variant, 100, trial) for variant in ("transformer multihead", "transformer ssru", "lstm additive")
        ]
        decoder, sources = Ensemble(members).to(device), random_sentences(3 + trial % 2, 100, longest=8, seed=trial)
        shortlists = padded(
            [[0, 1, 2, EOS, *range(4 + trial + row, 40, 2), PAD] + [PAD] * 64 for row in range(len(sources))]
        )
        request = request_for(sources, 9, shortlists=shortlists[:, :64] if extras else None, allows_unknown=extras)
        request = request._make(value.to(device) if isinstance(value, torch.Tensor) else value for value in request)
        residents.add(resident := Resident.serving(decoder, config, torch.float32))
        recorded_before = TapeRecorder.recorded
        for found, expected in zip(resident.search(request), search(decoder, request, config), strict=True):
            assert [one[:2] for one in found] == [(one.tokens, pytest.approx(one.score, abs=1e-3)) for one in expected]
        assert device == "cuda" or (TapeRecorder.recorded > recorded_before) == (trial == 1)
    assert len(residents) == 1


@needs_gpu
def test_a_gpu_translates_in_float16_as_well_as_a_cpu(bundles, prepared):
    on_cpu, on_gpu = (nmt_core.load(bundles["good"].folder, device=device) for device in ("cpu", "cuda"))
    expected = evaluate(on_cpu, prepared.rows("test")).bleu
    assert [evaluate(on_gpu, prepared.rows("test")).bleu for _ in range(3)] == pytest.approx([expected] * 3, abs=2)


def test_ctranslate2_gives_the_exported_model_the_same_scores_and_translations(prepared, tmp_path):
    own = {"model.encoder_layers": 2, "model.decoder_layers": 2, "train.max_updates": 200, "train.layerdrop": 0.1}
    trainer = Trainer(prepared, RunConfig.parse(SMALL | own), tmp_path / "checkpoint")
    trainer.run()
    folder, rows = trainer.write_bundle(tmp_path / "model").folder, prepared.rows("test")
    settings = {"decode.beam_size": 1, "decode.text": "plain", "decode.drop_encoder_layers": 0.5}
    exported = nmtsweep.export(folder, tmp_path / "exported", settings, format="ctranslate2")
    pieces = sentencepiece.SentencePieceProcessor(str(exported / "sentencepiece.model"))
    engine, sources = ctranslate2.Translator(str(exported), intra_threads=1), [row[0] for row in rows]
    theirs = engine.translate_batch(
        pieces.encode(sources, out_type=str), beam_size=1, return_scores=True, length_penalty=0
    )
    ours = [ranked[0] for ranked in nmt_core.load(folder, settings | {"decode.length_penalty": 0}).n_best(sources)]
    # The two have different limits on length, so a translation that runs on is left out.
    ended = [(one, own) for one, own in zip(theirs, ours, strict=True) if len(one.hypotheses[0]) < 25]
    assert len(ended) > 25
    for one, own in ended:
        assert own == (pieces.decode(one.hypotheses[0]), pytest.approx(one.scores[0], abs=0.02))
    mapped = engine.translate_batch(pieces.encode(sources, out_type=str), use_vmap=True)
    assert score([pieces.decode(one.hypotheses[0]) for one in mapped], rows, "de").bleu > 15


def test_what_ctranslate2_cannot_express_is_refused_by_name(bundles, tmp_path):
    both = Bundle.combine(tmp_path / "both", [bundles["weak"], bundles["fair"]], DecodeConfig())
    for bundle, cause in ((bundles["good"], "architecture lstm"), (both, "ensemble of 2")):
        with pytest.raises(InputError, match=cause):
            nmtsweep.export(bundle.folder, tmp_path / "exported", format="ctranslate2")
    assert not (tmp_path / "exported").exists()
