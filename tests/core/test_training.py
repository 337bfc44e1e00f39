import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import safetensors.torch
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F

from benchmarks.memory import peak_update_bytes
from nmt_core.config import RunConfig, TrainConfig
from nmt_core.data.batches import Batch, Batches
from nmt_core.errors import DivergedError, InputError
from nmt_core.models.dropout import Dropout
from nmt_core.models.history import _Recurrence
from nmt_core.runtime.blocks import compile_blocks
from nmt_core.runtime.devices import take_own_stream
from nmt_core.training import loss
from nmt_core.training.optimizer import Optimizer, WeightLayout, orthogonalise
from nmt_core.training.trainer import Trainer
from nmt_core.training.update import Learner
from tests.helpers import NEURAL_VARIANTS, SMALL, encoded, needs_gpu, random_model, random_sentences, variant_settings

RATES = torch.tensor([0.01, 0.5])


def batches_for(model):
    pairs = encoded(random_sentences(200, longest=30), random_sentences(200, longest=30, seed=1))
    return Batches(pairs, 256, model.packs_sentences)


def trainer_for(prepared, folder, device="cpu", **settings):
    own = {key.replace("__", "."): value for key, value in settings.items()}
    return Trainer(prepared, RunConfig.parse(SMALL | {"train.max_updates": 20} | own), folder / "checkpoint", device)


@pytest.mark.parametrize(("passes", "rdrop"), [(1, 0.0), (2, 1.5)])
def test_hand_made_output_gradients_equal_autograd(passes, rdrop, monkeypatch):
    monkeypatch.setitem(loss._LOGITS_AT_ONCE, "cpu", 1)  # several chunks
    torch.manual_seed(0)
    features, embedding = (torch.randn(passes, 300, 8, requires_grad=True), torch.randn(64, 8, requires_grad=True))
    targets = torch.randint(64, (300,))
    logits = (features @ embedding.T)[:, targets != 0]
    wanted = targets[targets != 0]
    expected = sum(F.cross_entropy(one, wanted, label_smoothing=0.1, reduction="sum") for one in logits) / passes
    if rdrop:
        p, q = logits.log_softmax(-1)
        both = F.kl_div(p, q, log_target=True, reduction="sum") + F.kl_div(q, p, log_target=True, reduction="sum")
        expected = expected + rdrop * both / 4
    expected.backward()

    output = loss.output_gradients(features, embedding, targets, 0.1, rdrop)
    torch.testing.assert_close(output.features, features.grad, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(output.embedding, embedding.grad, atol=1e-4, rtol=1e-4)
    plain = sum(F.cross_entropy(one, wanted, reduction="sum") for one in logits) / passes
    assert output.negative_log_likelihood.item() == pytest.approx(plain.item(), rel=1e-5)


def test_the_recurrence_has_the_numerical_gradient():
    decay, addend = (torch.rand(2, 5, 3, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(_Recurrence.apply, (decay, addend))


def test_flat_adamw_equals_torch():
    model = random_model("transformer multihead")
    layout, parameters = WeightLayout(model), dict(model.named_parameters())
    config = TrainConfig(optimizer="adamw", weight_decay=0.1, clip_norm=0.5)
    ours = Optimizer(layout.flatten(parameters), layout, config, torch.float32)
    groups = [
        {"params": [one for one in parameters.values() if one.dim() == dimensions], "weight_decay": decay}
        for dimensions, decay in ((2, 0.1), (1, 0))
    ]
    theirs = torch.optim.AdamW(groups, lr=0.01, betas=(0.9, 0.98), eps=1e-12)
    torch.manual_seed(0)
    for _ in range(5):
        for parameter in parameters.values():
            parameter.grad = torch.randn_like(parameter).sign() * (0.5 + torch.rand_like(parameter))
        ours.step(layout.flatten({name: one.grad for name, one in parameters.items()}), torch.tensor(0.01))
        torch.nn.utils.clip_grad_norm_(parameters.values(), 0.5)
        theirs.step()
    torch.testing.assert_close(ours.weights, layout.flatten(parameters))


@pytest.mark.parametrize("shape", [(3, 16, 48), (3, 48, 16)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalise(matrices, torch.float32) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.6 and values.max() < 1.3
    torch.testing.assert_close(core, values.diag_embed(), atol=1e-3, rtol=0)


def test_dropout_masks_have_the_rate_keep_the_mean_and_are_unrelated():
    dropout = Dropout.draw(0.3, 100_000, torch.zeros(1), torch.Generator().manual_seed(0))
    first, second = dropout.mask(100_000), dropout.mask(100_000)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert abs(torch.corrcoef(torch.stack([first, second]))[0, 1]) < 0.02


@pytest.mark.parametrize("variant", NEURAL_VARIANTS)
def test_the_update_reads_nothing_back_to_the_host(variant):
    """Fake tensors have shapes and no values, so reading one raises. A GPU captures this very function."""
    model = random_model(variant)
    learner = Learner(model, TrainConfig(rdrop=1.0, layerdrop=0.2, precision="bfloat16"), torch.device("cpu"), 100)
    batch = next(batches_for(model).stream())
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        inputs = [mode.from_tensor(tensor) for tensor in (*batch, RATES, torch.arange(20), torch.zeros(20))]
        learner.plain_update(*inputs[:3])
        learner.plain_update(*inputs)
        with pytest.raises(RuntimeError, match="local_scalar_dense"):
            inputs[2][0].item()


def gradient_of(model, batches, prepare=lambda model: None, **settings):
    learner = Learner(copy.deepcopy(model), TrainConfig(precision="float32", **settings), torch.device("cpu"), 100)
    prepare(learner.model)
    for batch in batches:
        learner.update(*batch)
    return learner.gradient


@pytest.mark.parametrize("variant", NEURAL_VARIANTS)
def test_recomputation_gives_the_same_gradients(variant):
    model = random_model(variant)
    batch = [next(batches_for(model).stream())]
    torch.testing.assert_close(gradient_of(model, batch, recompute=True), gradient_of(model, batch))


def test_recomputation_halves_the_activations_of_a_deep_model():
    settings = {"model.width": 64, "model.encoder_layers": 6, "model.decoder_layers": 6, "train.batch_tokens": 2048}
    pairs = encoded(random_sentences(500, longest=30), random_sentences(500, longest=30, seed=1))
    plain, recomputed = (
        peak_update_bytes(RunConfig.parse(settings | {"train.recompute": on}), pairs, 20) for on in (False, True)
    )
    assert recomputed < plain / 2


def test_compiled_blocks_give_the_same_gradients_and_are_shared_by_layers_and_trials():
    model, compiled = random_model("transformer multihead"), CompileCounterWithBackend("aot_eager")
    batch = [next(batches_for(model).stream())]
    for dropout in (0.1, 0.3):
        gradient = gradient_of(model, batch, partial(compile_blocks, backend=compiled), dropout=dropout)
        torch.testing.assert_close(gradient, gradient_of(model, batch, dropout=dropout), atol=1e-4, rtol=1e-4)
    assert compiled.frame_count == 2, "an encoder layer and a decoder layer"


def test_a_shortlist_gives_the_gradient_of_a_softmax_over_just_its_tokens():
    model = random_model("transformer multihead")
    source, target = next(batches_for(model).stream())
    shortlist = torch.tensor([*range(20), 31, 50])
    bias = torch.rand(22)
    logits = model(Batch.of(source, target), Dropout()) @ model.embedding[shortlist].T + bias
    F.cross_entropy(
        logits.flatten(0, 1), target[0].flatten(), ignore_index=0, label_smoothing=0.1, reduction="sum"
    ).backward()
    expected = WeightLayout(model).flatten({name: one.grad for name, one in model.named_parameters()})
    found = gradient_of(model, [(source, target, None, shortlist, bias)], dropout=0)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_accumulated_batches_give_the_gradient_of_one_large_batch():
    model = random_model("transformer multihead")
    source, target = next(batches_for(model).stream())
    halves = zip(source.chunk(2, dim=1), target.chunk(2, dim=1), strict=True)
    whole = gradient_of(model, [(source, target)], dropout=0)
    torch.testing.assert_close(gradient_of(model, halves, dropout=0), whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_trial_gives_the_same_result_alone_or_in_company(prepared, tmp_path, device):
    def train(name, seed):
        torch.set_num_threads(1)
        take_own_stream(torch.device(device))
        trainer = trainer_for(
            prepared, tmp_path / name, device, train__seed=seed, train__dropout=0.3, train__precision="float32"
        )
        trainer.run()
        return trainer.learner.average.cpu()

    with ThreadPoolExecutor(3) as lanes:
        alone = lanes.submit(train, "alone", 1).result()
        same, other, _ = lanes.map(train, "abc", [1, 2, 3])
    assert (same - alone).abs().mean() <= (1e-4 if device == "cuda" else 0) < (other - alone).abs().mean()


@needs_gpu
@pytest.mark.parametrize(
    "settings",
    [{"compile": "always"}, {"recompute": True}, {"rdrop": 1.0}, {"shortlist": 256, "layerdrop": 0.1}],
    ids=str,
)
def test_wrapped_blocks_are_captured_too(prepared, tmp_path, settings):
    own = {f"train.{key}": value for key, value in settings.items()}
    trainer = trainer_for(prepared, tmp_path, "cuda", train__max_updates=400, train__accumulate=2, **own)
    assert trainer.run()
    assert trainer.progress.validations[-1].dev_bleu > 30


@needs_gpu
@pytest.mark.parametrize("variant", NEURAL_VARIANTS)
def test_the_captured_update_equals_the_eager_one(variant):
    model, gpu = random_model(variant), torch.device("cuda")
    config = TrainConfig(dropout=0.2, precision="float32", optimizer="adamw")
    captured, eager = (Learner(copy.deepcopy(model), config, gpu, 100) for _ in range(2))
    for batch in batches_for(model).epoch():
        captured.update(*batch, RATES / 10)
        eager.plain_update(*(tensor.to(gpu) for tensor in (*batch, RATES / 10)))
    assert captured.optimizer.steps == eager.optimizer.steps
    torch.testing.assert_close(captured.totals, eager.totals, atol=0, rtol=1e-3)
    assert (captured.average - eager.average).abs().mean() < 1e-4


@needs_gpu
@pytest.mark.parametrize("architecture", ["transformer", "lstm"])
def test_a_gpu_trains_in_bfloat16_to_a_useful_model(prepared, tmp_path, architecture):
    trainer = trainer_for(prepared, tmp_path, "cuda", model__architecture=architecture, train__max_updates=400)
    assert trainer.run()
    assert trainer.progress.validations[-1].dev_bleu > 30


@pytest.mark.parametrize("variant", ["transformer multihead", "lstm bilinear"])
def test_a_resumed_run_ends_with_the_same_weights(prepared, tmp_path, variant):
    settings = {**variant_settings(variant), "train.dropout": 0.3, "train.batch_tokens": 1024, "train.accumulate": 2}
    settings |= {"train.shortlist": 256, "train.layerdrop": 0.3, "model.encoder_layers": 2}
    whole = trainer_for(prepared, tmp_path / "whole", **settings)
    assert whole.run()
    assert not trainer_for(prepared, tmp_path / "split", **settings).run(lambda progress: progress.updates < 7)
    resumed = trainer_for(prepared, tmp_path / "split", **settings)
    assert resumed.progress.updates == 7
    assert resumed.run()
    assert resumed.progress.validations == whole.progress.validations
    assert resumed.write_bundle(tmp_path / "a").digest == whole.write_bundle(tmp_path / "b").digest


def test_a_checkpoint_of_other_settings_is_refused(prepared, tmp_path):
    trainer_for(prepared, tmp_path).run(lambda progress: False)
    with pytest.raises(InputError, match="other data or settings"):
        trainer_for(prepared, tmp_path, train__seed=2)


def test_a_loss_that_turns_nan_stops_the_run_at_that_update(prepared, tmp_path):
    trainer = trainer_for(prepared, tmp_path)

    def poison(progress):
        if progress.updates == 4:
            trainer.learner.optimizer.weights.fill_(torch.nan)
        return True

    with pytest.raises(DivergedError, match="at update 5"):
        trainer.run(poison)


def test_a_run_that_stops_improving_ends_early_with_its_best_weights(prepared, tmp_path):
    trainer = trainer_for(prepared, tmp_path, train__max_updates=300, train__validations=10, train__patience=2)
    best = {}

    def forget_after_two_validations(progress):
        if progress.updates == 60:
            best.update(trainer.learner.layout.views(trainer.learner.average.clone()))
        if progress.updates >= 60:
            trainer.learner.optimizer.weights.normal_(std=0.01)
        return True

    assert trainer.run(forget_after_two_validations)
    assert trainer.progress.updates == 120
    bundle = trainer.write_bundle(tmp_path / "model")
    torch.testing.assert_close(safetensors.torch.load_file(bundle.file(bundle.manifest.members[0].weights)), best)


def test_the_learning_rate_rises_and_then_falls_to_zero(prepared, tmp_path):
    trainer = trainer_for(prepared, tmp_path, train__warmup=0.2, train__validations=10, train__patience=10)
    trainer.run()
    rates = [validation.learning_rate for validation in trainer.progress.validations]
    assert rates == pytest.approx([0.015, *(0.02 * left / 8 for left in range(8, -1, -1))])


def test_a_time_limit_ends_a_run_annealed(prepared, tmp_path):
    trainer = trainer_for(prepared, tmp_path, train__max_updates=10**9, train__max_seconds=0.5)
    assert trainer.run()
    assert trainer.progress.validations[-1].learning_rate == 0
