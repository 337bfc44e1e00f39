"""The training loop: schedule, validation, early stopping and checkpoints."""

import math
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from nmt_core.bundle import Bundle
from nmt_core.config import RunConfig
from nmt_core.data.batches import Tensors
from nmt_core.data.prepared import Prepared
from nmt_core.errors import DivergedError, InputError
from nmt_core.loading import load_member
from nmt_core.models import build_model
from nmt_core.runtime.devices import describe, open_device
from nmt_core.sizing import Sizing
from nmt_core.training.checkpoint import load_checkpoint, save_checkpoint
from nmt_core.training.course import Course
from nmt_core.training.progress import Callback, Progress, Validation
from nmt_core.training.run import Run
from nmt_core.training.update import Learner
from nmt_core.training.validation import Validator

_CHECKPOINT_SECONDS = 120
_UPDATES_BETWEEN_READS = {"cpu": 1, "cuda": 16}  # a read waits for the GPU


class Trainer(Run):
    """Trains one neural model, from its checkpoint if that file exists, or else from a parent's first member."""

    def __init__(
        self,
        prepared: Prepared,
        config: RunConfig,
        checkpoint: Path,
        device: str | None = None,
        parent: Bundle | None = None,
    ) -> None:
        super().__init__(prepared, config, parent)
        self._checkpoint = checkpoint
        self.device = open_device(device)
        train = config.train
        course, summary = Course.of(prepared, config, parent), prepared.summary
        self.vocabulary, self._pairs = course.vocabulary, course.pairs
        if parent:
            model = load_member(parent, parent.manifest.members[0], len(self.vocabulary.tokenizer)).requires_grad_()
        else:
            model = build_model(
                config.model, len(self.vocabulary.tokenizer), summary.vector_size * config.context.vectors
            )
            model.initialise(torch.Generator().manual_seed(train.seed))
        if model.shape.vector_size not in (0, summary.vector_size):
            raise InputError(f"the parent takes vectors of {model.shape.vector_size} numbers. Set data.vectors.train.")
        self.batches = course.batches(model.packs_sentences)
        self._max_updates = train.max_updates or math.ceil(train.max_epochs * self.batches.per_epoch / train.accumulate)
        seconds = Sizing.of(summary, describe(self.device)).expected_seconds(config)
        self.learner = Learner(model, train, self.device, self.batches.mean_tokens, seconds)
        self._validator = Validator(self.learner.averaged, self.vocabulary, prepared.dev_sets(), config)
        self._best = self.learner.average.clone()
        if checkpoint.exists():
            self._restore()

    def run(self, callback: Callback = lambda progress: True) -> bool:
        progress, train = self.progress, self.config.train
        batches = self.batches.stream(progress.updates * train.accumulate)
        started = time.perf_counter() - progress.seconds
        saved_at = progress.seconds
        while progress.fraction < 1 and not self._has_stalled():
            began = time.perf_counter()
            for _ in range(train.accumulate - 1):
                self._learn(next(batches), None)
            self._learn(next(batches), torch.tensor([self._learning_rate(), self._averaging_rate()]))
            progress.updates += 1
            progress.fraction = min(
                1, max(progress.updates / self._max_updates, progress.seconds / (train.max_seconds or math.inf))
            )
            due = 100 * math.floor(progress.fraction * train.validations + 1e-9) // train.validations
            validating = due > (progress.validations[-1].percent if progress.validations else 0)
            reading = validating or progress.updates % _UPDATES_BETWEEN_READS[self.device.type] == 0
            if reading:
                self._require_finite(self.learner.totals[0].item())
            progress.update_seconds += time.perf_counter() - began
            if validating:
                self._validate(due)
            progress.seconds = time.perf_counter() - started
            stopped = reading and not callback(progress)
            if stopped or validating or progress.seconds - saved_at > _CHECKPOINT_SECONDS:
                self._save()
                saved_at = progress.seconds
            if stopped:
                return False
        return True

    def write_bundle(self, folder: Path) -> Bundle:
        """Write the weights that validated best."""
        weights = {name: view.cpu().clone() for name, view in self.learner.layout.views(self._best).items()}
        facts = {"parameters": len(self._best), "updates": self.progress.updates}
        return self._write(
            folder, safetensors.torch.save(weights), self._pairs, self.learner.model.shape.vector_size, **facts
        )

    def _learn(self, batch: Tensors, rates: Tensor | None) -> None:
        source, target, *vectors = batch
        train = self.config.train
        lexicon = self.vocabulary.lexicon
        shortlist: list[Tensor | None] = [None, None]
        if train.shortlist and train.shortlist < len(lexicon.candidates):
            random = np.random.default_rng([train.seed, self.progress.updates])
            drawn = lexicon.batch_vocabulary(source[0].numpy(), target[0].numpy(), train.shortlist, random)
            shortlist = [*map(torch.from_numpy, drawn)]
        self.learner.update(source, target, rates, *shortlist, *vectors)

    def _learning_rate(self) -> float:
        train, progress = self.config.train, self.progress
        ahead = max(progress.fraction, (progress.updates + 1) / self._max_updates)
        rising = ahead / train.warmup if train.warmup else 1
        return train.learning_rate * min(1, rising, (1 - progress.fraction) / (1 - train.warmup))

    def _averaging_rate(self) -> float:
        return 1 / (1 + self.config.train.averaging * self.progress.updates)

    def _require_finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise DivergedError(
                f"diverged: the loss is {loss} at update {self.progress.updates}. Lower train.learning_rate."
            )
        return loss

    def _validate(self, percent: int) -> None:
        progress = self.progress
        loss, tokens = self.learner.totals.tolist()
        self.learner.totals.zero_()
        progress.tokens += round(tokens)
        latest = Validation(
            percent=percent,
            updates=progress.updates,
            learning_rate=self._learning_rate(),
            train_loss=loss / tokens,
            dev_loss=self._require_finite(self._validator.loss()),
            **self._validator.scores(),
        )
        progress.validations.append(latest)
        # Within a point, a score on a sample is noise, and the loss decides.
        if latest is max(progress.validations, key=lambda past: (round(past.score), -past.dev_loss)):
            self._best.copy_(self.learner.average)

    def _has_stalled(self) -> bool:
        patience, validations = self.config.train.patience, self.progress.validations
        earlier, recent = validations[:-patience], validations[-patience:]
        return (
            bool(earlier)
            and max(past.score for past in recent) <= max(past.score for past in earlier)
            and min(past.dev_loss for past in recent) >= min(past.dev_loss for past in earlier)
        )

    def _tensors(self) -> dict[str, Tensor]:
        return {**self.learner.state(), "best": self._best}

    def _save(self) -> None:
        tensors = {**self._tensors(), f"random_{self.device.type}": self.learner.generator.get_state()}
        save_checkpoint(self._checkpoint, self._key, tensors, self.progress.model_dump_json())

    def _restore(self) -> None:
        saved, progress = load_checkpoint(self._checkpoint, self._key)
        for name, tensor in self._tensors().items():
            tensor.copy_(saved[name])
        if (random_state := saved.get(f"random_{self.device.type}")) is not None:
            self.learner.generator.set_state(random_state)
        self.progress = Progress.model_validate_json(progress)
