"""Training a phrase-based system, which is one pass of counting. The assemble study tunes its weights."""

import time
from pathlib import Path

import safetensors.numpy

from nmt_core.bundle import Bundle
from nmt_core.config import PhraseConfig, RunConfig
from nmt_core.data.pool import Pool
from nmt_core.data.prepared import Prepared
from nmt_core.errors import InputError
from nmt_core.phrases.model import learn_phrases
from nmt_core.training.progress import Callback, Progress
from nmt_core.training.run import Run
from nmt_core.vocabulary import encode


class PhraseTrainer(Run):
    def __init__(self, prepared: Prepared, config: RunConfig) -> None:
        if isinstance(prepared, Pool):
            raise InputError("a phrase-based system cannot be multilingual. Fix another model.architecture.")
        super().__init__(prepared, config, None)
        self.vocabulary, self._pairs = encode(prepared, config.tokenizer)

    def run(self, callback: Callback = lambda progress: True) -> bool:
        assert isinstance(self.config.model, PhraseConfig)
        began, tokens = time.perf_counter(), int(self._pairs.lengths[:, 1].sum())
        self._arrays = learn_phrases(self._pairs, self.config.model, len(self.vocabulary.tokenizer))
        seconds = time.perf_counter() - began
        self.progress = Progress(seconds=seconds, fraction=1, tokens=tokens, update_seconds=seconds)
        return callback(self.progress)

    def write_bundle(self, folder: Path) -> Bundle:
        weights = safetensors.numpy.save(dict(self._arrays))
        return self._write(folder, weights, len(self._pairs), phrase_pairs=len(self._arrays["sources"]))
