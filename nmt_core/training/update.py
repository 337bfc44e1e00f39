"""One training update, as a function of tensors that a CPU calls and a GPU replays."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from nmt_core.config import TrainConfig
from nmt_core.data.batches import Batch
from nmt_core.data.tokenizer import PAD
from nmt_core.models.base import Model
from nmt_core.models.dropout import Dropout
from nmt_core.runtime.blocks import compile_blocks, compiling_pays, recompute_blocks
from nmt_core.runtime.devices import has_bfloat16
from nmt_core.runtime.graphs import Captured
from nmt_core.training.loss import output_gradients
from nmt_core.training.optimizer import Optimizer, WeightLayout


class Learner:
    """A model with all the state that training changes.

    The passes run on a bfloat16 copy of the float32 weights, which spares the casts that autocast makes.
    """

    def __init__(
        self, model: Model, config: TrainConfig, device: torch.device, mean_tokens: float, seconds: float = 0
    ) -> None:
        """`mean_tokens` is the real target tokens in a batch, and `seconds` how long the run should take."""
        self.config, self._mean_tokens = config, mean_tokens
        halved = config.precision == "bfloat16" or (config.precision == "auto" and has_bfloat16(device))
        dtype = torch.bfloat16 if halved else torch.float32
        self.layout = WeightLayout(model)
        weights = self.layout.flatten(dict(model.named_parameters())).to(device)
        self.optimizer = Optimizer(weights, self.layout, config, dtype)
        self.generator = torch.Generator(device).manual_seed(config.seed)

        self.model = copy.deepcopy(model).to(device, dtype)
        self._working = weights.to(dtype, copy=True)
        self.layout.bind(self.model, self._working)
        self.averaged = model.to(device).requires_grad_(False)
        self.average = weights.clone()
        self.layout.bind(self.averaged, self.average)
        self.gradient = torch.zeros_like(weights)
        self.totals = weights.new_zeros(2)
        """Negative log-likelihood and tokens, summed until the trainer reads and clears them."""

        if config.compile == "always" or (config.compile == "auto" and compiling_pays(device, seconds)):
            compile_blocks(self.model)
        if config.recompute:
            recompute_blocks(self.model)
        self.update: Callable[..., None] = self.plain_update
        if device.type == "cuda":
            self.update = Captured(self.plain_update, [*self.state().values(), self.gradient], self.generator)

    def state(self) -> dict[str, Tensor]:
        optimizer = self.optimizer
        return {
            "weights": optimizer.weights,
            "momentum": optimizer.momentum,
            "variance": optimizer.variance,
            "steps": optimizer.steps,
            "average": self.average,
            "totals": self.totals,
        }

    def plain_update(
        self,
        source: Tensor,
        target: Tensor,
        rates: Tensor | None = None,
        shortlist: Tensor | None = None,
        bias: Tensor | None = None,
        vectors: Tensor | None = None,
    ) -> None:
        """Add a batch's gradient to those before it and, given `rates`, apply them all.

        `rates` is the learning rate, and the share by which the average moves to the new weights. The softmax
        runs over the whole vocabulary, unless `shortlist` and `bias` come from `Lexicon.batch_vocabulary`.
        """
        self._working.copy_(self.optimizer.weights)
        self._differentiate(Batch.of(source, target, vectors), shortlist, bias)
        if rates is not None:
            # Dividing by the mean, not by this batch's count, gives every token the same weight.
            self.optimizer.step(self.gradient.div_(self._mean_tokens * self.config.accumulate), rates[0])
            self.gradient.zero_()
            self.average.lerp_(self.optimizer.weights, rates[1])

    def _differentiate(self, batch: Batch, shortlist: Tensor | None, bias: Tensor | None) -> None:
        config, model = self.config, self.model
        batch = model.pose(batch, self.generator)
        targets = batch.target.tokens.flatten()
        passes, batch = (2, batch.twice()) if config.rdrop else (1, batch)
        largest = max(batch.source.tokens.numel(), batch.target.tokens.numel()) * model.width
        embedding = model.embedding.detach()
        dropout = Dropout.draw(config.dropout, largest, embedding, self.generator, config.layerdrop)
        features, penalty = model.features_and_penalty(batch, dropout)
        if shortlist is not None and bias is not None:
            bias = bias.to(embedding.dtype)
            embedding = embedding.index_select(0, shortlist)
            targets = torch.searchsorted(shortlist, targets)
        output = output_gradients(
            features.view(passes, len(targets), -1), embedding, targets, config.label_smoothing, config.rdrop, bias
        )
        names, parameters = zip(*model.named_parameters(), strict=True)
        ends, slopes = [features], [output.features.view_as(features)]
        if penalty is not None:
            ends, slopes = [*ends, penalty], [*slopes, torch.full_like(penalty, 1 / passes)]
        found = torch.autograd.grad(ends, parameters, slopes)
        gradients = dict(zip(names, found, strict=True))
        if shortlist is None:
            gradients["embedding"] += output.embedding
        else:
            gradients["embedding"].index_add_(0, shortlist, output.embedding)
        self.gradient += self.layout.flatten(gradients)
        self.totals += torch.stack([output.negative_log_likelihood, (targets != PAD).sum()])
