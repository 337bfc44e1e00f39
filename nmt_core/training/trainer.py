"""The training loop: schedule, validation, early stopping and checkpoints."""

import math
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from nmt_core.bundle import Bundle, Manifest, Member
from nmt_core.config import RunConfig
from nmt_core.data.batches import Batches
from nmt_core.data.prepared import Prepared
from nmt_core.errors import DivergedError
from nmt_core.files import value_digest
from nmt_core.models import build_model
from nmt_core.runtime.devices import describe, open_device
from nmt_core.sizing import Sizing
from nmt_core.training.checkpoint import load_checkpoint, save_checkpoint
from nmt_core.training.progress import Callback, Progress, Validation
from nmt_core.training.update import Learner
from nmt_core.training.validation import Validator
from nmt_core.vocabulary import encode

_CHECKPOINT_SECONDS = 120
_UPDATES_BETWEEN_READS = {"cpu": 1, "cuda": 16}  # a read waits for the GPU


class Trainer:
    """Trains one model, from its checkpoint if that file exists."""

    def __init__(self, prepared: Prepared, config: RunConfig, checkpoint: Path, device: str | None = None):
        self.prepared, self.config, self._checkpoint = prepared, config, checkpoint
        self._run = value_digest(prepared.summary.digest, config.flat())
        self.device, train = open_device(device), config.train
        self.vocabulary, self.pairs = encode(prepared, config.tokenizer)
        model = build_model(config.model, len(self.vocabulary.tokenizer))
        model.initialise(torch.Generator().manual_seed(train.seed))
        self.batches = Batches(self.pairs, train.batch_tokens, model.packs_sentences, train.seed)
        self._max_updates = train.max_updates or math.ceil(train.max_epochs * self.batches.per_epoch / train.accumulate)
        seconds = Sizing(prepared.summary.characters, describe(self.device)).expected_seconds(config)
        self.learner = Learner(model, train, self.device, self.batches.mean_tokens, seconds)
        dev = prepared.rows("dev")
        self._validator = Validator(self.learner.averaged, self.vocabulary, prepared.summary.direction, dev, config)
        self._best = self.learner.average.clone()
        self.progress = Progress()
        if checkpoint.exists():
            self._restore()

    def run(self, callback: Callback = lambda progress: True) -> bool:
        """Train to the end and return True, or return False when the callback stops the run."""
        progress, train = self.progress, self.config.train
        batches = self.batches.stream(progress.updates * train.accumulate)
        started = time.perf_counter() - progress.seconds
        saved_at = progress.seconds
        while progress.fraction < 1 and not self._has_stalled():
            began = time.perf_counter()
            for _ in range(train.accumulate - 1):
                self._learn(*next(batches), None)
            self._learn(*next(batches), torch.tensor([self._learning_rate(), self._averaging_rate()]))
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
        summary, progress = self.prepared.summary, self.progress
        weights = {name: view.cpu().clone() for name, view in self.learner.layout.views(self._best).items()}
        provenance = {
            "data_digest": summary.digest,
            "training_pairs": len(self.pairs),
            "dropped_over_token_limit": summary.pairs["train"] - len(self.pairs),
            "vocabulary_size": len(self.vocabulary.tokenizer),
            "parameters": len(self._best),
            "updates": progress.updates,
        }
        member = Member(key=self._run, config=self.config, provenance=provenance)
        manifest = Manifest(directions=[str(summary.direction)], members=[member], decode=self.config.decode)
        files = {**self.vocabulary.files(), member.weights: safetensors.torch.save(weights)}
        return Bundle.write(folder, manifest, files)

    def _learn(self, source: Tensor, target: Tensor, rates: Tensor | None) -> None:
        train, lexicon = self.config.train, self.vocabulary.lexicon
        if train.shortlist and train.shortlist < len(lexicon.candidates):
            random = np.random.default_rng([train.seed, self.progress.updates])
            shortlist = lexicon.batch_vocabulary(source[0].numpy(), target[0].numpy(), train.shortlist, random)
            self.learner.update(source, target, rates, *map(torch.from_numpy, shortlist))
        else:
            self.learner.update(source, target, rates)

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
        save_checkpoint(self._checkpoint, self._run, tensors, self.progress.model_dump_json())

    def _restore(self) -> None:
        saved, progress = load_checkpoint(self._checkpoint, self._run)
        for name, tensor in self._tensors().items():
            tensor.copy_(saved[name])
        if (random_state := saved.get(f"random_{self.device.type}")) is not None:
            self.learner.generator.set_state(random_state)
        self.progress = Progress.model_validate_json(progress)
