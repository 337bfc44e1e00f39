"""Fits the defaults to the corpus, the device and the time there is.

It works from rough speeds, never from a timing, so the same job always gets the same defaults.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from nmt_core.config import PhraseConfig, RunConfig
from nmt_core.data.prepared import Summary
from nmt_core.errors import InputError
from nmt_core.schema import Settings, flatten

_CHARACTERS_PER_TARGET_TOKEN = 8  # counting both sides
_PARAMETERS_PER_CORPUS_TOKEN = 16  # a larger model only memorises
_TRAINING_TOKENS_PER_PARAMETER = 3  # with fewer, a smaller model would get further
_SECONDS_WITHOUT_A_LIMIT = 600
_USEFUL_EPOCHS = 20
_RDROP_EPOCHS = 100  # it halves the updates, so it pays only when there is time to overfit
_WORK_THAT_FILLS_A_GPU = 1e11  # parameters times tokens, in one update
_GPU_BYTES_FOR_LOGITS = 2**29
_PHRASE_TABLE_AS_PARAMETERS = 10_000_000
_PHRASE_TOKENS_A_SECOND = 30_000
_FINE_TUNING_RATE = 0.2  # of the learning rate from scratch
_INHERITED = ("tokenizer", "model", "context")
MOST_TRIALS_ON_A_GPU = 8


class Hardware(BaseModel):
    gpus: list[str]
    gpu_bytes: int = 0
    threads: int
    bfloat16: bool
    company: int = 1
    """How many trials share each GPU."""

    def seconds_for(self, parameters: int, tokens: float) -> float:
        return 6 * parameters * tokens / self.flops

    @property
    def flops(self) -> float:
        """What one trial sustains: on one GPU, or on all these threads."""
        in_float32 = 10e12 / self.company**0.75 if self.gpus else 55e9 * self.threads**0.7
        return in_float32 * (3.5 if self.bfloat16 else 1)


class _Scale(NamedTuple):
    width: int
    encoder_layers: int
    decoder_layers: int

    def parameters(self, vocabulary: int) -> int:
        return (8 * self.encoder_layers + 12 * self.decoder_layers) * self.width**2 + vocabulary * self.width


_SCALES = [
    _Scale(128, 2, 1),
    _Scale(128, 3, 2),
    _Scale(192, 3, 2),
    _Scale(256, 4, 3),
    _Scale(384, 6, 3),
    _Scale(512, 6, 6),
]


@dataclass(frozen=True)
class Sizing:
    characters: int
    """In both sides of the training pairs."""
    hardware: Hardware
    seconds: float | None = None
    """How long one model may train."""
    updates: int | None = None
    """How many updates it may make."""
    summary: Summary | None = None

    @classmethod
    def of(cls, summary: Summary, hardware: Hardware, seconds: float | None = None, updates: int | None = None) -> Self:
        return cls(summary.characters, hardware, seconds, updates, summary)

    @property
    def vocabulary(self) -> int:
        """It grows with the square root of the corpus, like the number of common words."""
        characters = (self.summary and self.summary.distinct_characters) or self.characters
        pieces = (4.0 if self.hardware.gpus else 5.0) * math.sqrt(characters)
        return int(np.clip(round(pieces / 256) * 256, 1024, 32_000))

    @property
    def useful_seconds(self) -> float:
        """About how long a modest model takes to learn this corpus."""
        epochs = _RDROP_EPOCHS if self.hardware.gpus else _USEFUL_EPOCHS
        scale = self._largest_scale() if self.hardware.gpus else _SCALES[1]
        return self.hardware.seconds_for(scale.parameters(self._rows_at_work), self._corpus_tokens * epochs)

    def defaults(self, architecture: str) -> dict[str, Any]:
        """Every setting of a run, by dotted path."""
        scale = self._scale()
        epochs = self._affordable_tokens(scale) / self._corpus_tokens
        rdrop = epochs >= _RDROP_EPOCHS and bool(self.hardware.gpus)
        epochs = min(epochs / (1 + rdrop), 60)
        # About 1,500 updates in a short run, in batches no larger than the device needs to be busy.
        batch = 2 ** round(math.log2(epochs * self._corpus_tokens / 1500))
        smallest = 1024 if self._corpus_tokens > 50_000 else 512  # under that, the optimiser takes the time
        batch = int(np.clip(batch, smallest, 4096 if self.hardware.gpus else 2048))
        passes = self.updates * batch / self._corpus_tokens if self.updates else epochs
        passes = min(passes, epochs) if self.seconds else passes
        fitted: dict[str, Any] = {
            "tokenizer.vocabulary_size": self.vocabulary,
            "model.architecture": architecture,
            "train.learning_rate": round(RunConfig().train.learning_rate * math.sqrt(128 / scale.width), 4),
            "train.dropout": round(float(np.interp(passes, [3, 10, 25, 60], [0.04, 0.07, 0.16, 0.3])), 2),
            "train.rdrop": 1.5 if rdrop else 0.0,
            "train.batch_tokens": batch,
            "train.shortlist": batch if self._reduces_vocabulary else None,
            "train.max_epochs": 60 if self.seconds else max(3, round(epochs)),
            "train.max_seconds": self.seconds,
            "train.validations": 8 if (self.seconds or math.inf) > 120 else 4,
        }
        if self.summary:
            fitted |= {
                "context.sentences": int(self.summary.documents),
                "context.vectors": bool(self.summary.vector_size),
            }
        if architecture == "masked":  # masking already keeps it from memorising
            fitted["train.dropout"] = round(fitted["train.dropout"] / 3, 2)
        if architecture in ("transformer", "masked", "convolutional"):
            fitted |= flatten({"model": scale._asdict()})
        elif architecture == "lstm":  # about as many parameters, in one wider layer
            fitted |= {"model.width": scale.width * 3 // 2, "model.encoder_layers": 1 + (scale.width > 192)}
        return RunConfig.parse(fitted).flat()

    def configure(self, settings: Settings, parent: RunConfig | None = None) -> RunConfig:
        """These settings, over the fitted defaults. A parent's shape overrules both, and its child learns slower."""
        settings = flatten(settings)
        if parent:
            own = {key: value for key, value in settings.items() if key.partition(".")[0] not in _INHERITED}
            return self._fine_tuning(self.configure(own), parent)
        architecture = RunConfig.parse(settings).model.architecture
        return RunConfig.parse(self.defaults(architecture) | settings)

    @staticmethod
    def _fine_tuning(config: RunConfig, parent: RunConfig) -> RunConfig:
        if isinstance(parent.model, PhraseConfig):
            raise InputError("a phrase-based system cannot be fine-tuned. Name another parent.")
        rate = config.train.learning_rate * _FINE_TUNING_RATE
        shortlist = config.train.shortlist or parent.train.shortlist
        train = config.train.model_copy(update={"start": "parent", "learning_rate": rate, "shortlist": shortlist})
        return config.model_copy(update={"train": train, **{name: getattr(parent, name) for name in _INHERITED}})

    @staticmethod
    def parameters(config: RunConfig, rows: int | None = None) -> int:
        """Roughly, and with this many `rows` in the embedding."""
        if isinstance(config.model, PhraseConfig):
            return _PHRASE_TABLE_AS_PARAMETERS
        scale = _Scale(config.model.width, config.model.encoder_layers, config.model.decoder_layers)
        return scale.parameters(rows or config.tokenizer.vocabulary_size)

    def expected_seconds(self, config: RunConfig) -> float:
        train = config.train
        if isinstance(config.model, PhraseConfig):
            return self._corpus_tokens / _PHRASE_TOKENS_A_SECOND
        updated = (train.max_updates or 0) * train.accumulate * train.batch_tokens
        tokens = (updated or train.max_epochs * self._corpus_tokens) * (2 if train.rdrop else 1)
        parameters = self.parameters(config, self._rows_at_work if train.shortlist else None)
        return min(self.hardware.seconds_for(parameters, tokens), train.max_seconds or math.inf)

    def company(self, settings: Settings) -> int:
        """How many trials with these settings should share a GPU: enough to fill it, if they fit."""
        if not self.hardware.gpus or isinstance((config := self.configure(settings)).model, PhraseConfig):
            return 1
        model, tokens = config.model, config.train.batch_tokens * (2 if config.train.rdrop else 1)
        parameters = self.parameters(config)
        activations = tokens * model.width * (model.encoder_layers + model.decoder_layers)
        needed = 48 * parameters + 80 * activations + _GPU_BYTES_FOR_LOGITS
        fitting = self.hardware.gpu_bytes // (2 * needed)  # half is left for trials wider than this one
        return max(1, min(MOST_TRIALS_ON_A_GPU, fitting, round(_WORK_THAT_FILLS_A_GPU / (parameters * tokens))))

    @property
    def _reduces_vocabulary(self) -> bool:
        """A GPU is kept busy by the rest, unless the vocabulary is large."""
        return self.vocabulary >= (16_000 if self.hardware.gpus else 3000)

    @property
    def _rows_at_work(self) -> int:
        """What the embedding costs, in rows: a shortlist's products, and the optimiser's pass over all."""
        return 2048 + self.vocabulary // 5 if self._reduces_vocabulary else self.vocabulary

    @property
    def _corpus_tokens(self) -> float:
        return max(self.characters, 1) / _CHARACTERS_PER_TARGET_TOKEN

    def _affordable_tokens(self, scale: _Scale) -> float:
        seconds = self.seconds or _SECONDS_WITHOUT_A_LIMIT
        return seconds / self.hardware.seconds_for(scale.parameters(self._rows_at_work), 1)

    def _largest_scale(self) -> _Scale:
        limit = _PARAMETERS_PER_CORPUS_TOKEN * self._corpus_tokens
        return max([scale for scale in _SCALES if scale.parameters(self._rows_at_work) <= limit], default=_SCALES[0])

    def _scale(self) -> _Scale:
        affordable = [
            scale
            for scale in _SCALES
            if self._affordable_tokens(scale) >= _TRAINING_TOKENS_PER_PARAMETER * scale.parameters(self._rows_at_work)
        ]
        return min(max(affordable, default=_SCALES[0]), self._largest_scale())
