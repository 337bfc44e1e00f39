"""Decoding beside CTranslate2 on the same weights, from raw text to raw text, and each technique on its own."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

import nmt_core
from benchmarks.contenders import ENGINES, Translate
from benchmarks.harness import Figures, argument_parser, beside, multi30k
from benchmarks.specimens import Specimen
from nmt_core.config import MOST_CANDIDATES, RunConfig
from nmt_core.ctranslate2_export import export_ctranslate2
from nmt_core.data.config import DataConfig
from nmt_core.data.splits import Pair
from nmt_core.evaluation import evaluate
from nmt_core.metrics import score
from nmt_core.runtime.devices import open_device
from nmt_core.search.base import Effort
from nmt_core.training.trainer import Trainer

TRANSFORMER = {
    "tokenizer.vocabulary_size": 8000,
    "model.width": 256,
    "model.encoder_layers": 4,
    "model.decoder_layers": 4,
    "train.learning_rate": 7e-3,
    "train.layerdrop": 0.1,
    "train.validations": 2,
}
LSTM = TRANSFORMER | {"model.architecture": "lstm", "model.encoder_layers": 2, "model.decoder_layers": 2}
WORD_LEVEL = {"tokenizer.kind": "word", "tokenizer.vocabulary_size": 6000, "train.validations": 2}
FAST = {"precision": "int8", "shortlist": MOST_CANDIDATES}
SEARCHES: dict[str, dict[str, Any]] = {
    "beam": {},
    "greedy": {"beam_size": 1},
    "limit": {"stopping": "limit"},
    "certified": {"stopping": "certified"},
    "certified_reward": {"stopping": "certified", "length_penalty": 0, "length_reward": 0.6},
    "wu": {"stopping": "limit", "length_offset": 5, "length_penalty": 1, "coverage_penalty": 0.02},
    "wu_pruned": {"stopping": "limit", "length_offset": 5, "length_penalty": 1, "coverage_penalty": 0.02, "pruning": 3},
    "queue": {"search": "queue"},
    "queue_shortlist": {"search": "queue", "shortlist": MOST_CANDIDATES},
    "cube": {"search": "cube"},
    "shortlist": {"shortlist": MOST_CANDIDATES},
    "layers_dropped": {"drop_encoder_layers": 0.25, "drop_decoder_layers": 0.25},
}
PARTS = ["captions", "long", "lstm", "searches", "training", "unknown", "shortlists"]
_SENTENCES_ALONE = 100
_NARROW = 32  # candidates; the peer's vocabulary map is faster with these, and as good
_ROUNDS = 3
_UPDATES_TIMED = 60


class Benchmark:
    def __init__(self, data: Path, folder: Path, seconds: float, threads: int) -> None:
        self.figures = Figures()
        self._data = data
        self._folder = folder
        self._seconds = seconds
        self._device, self._threads = open_device().type, threads

    @cached_property
    def _captions(self) -> Specimen:
        return Specimen.trained(multi30k(self._data), "en-de", TRANSFORMER, self._seconds)

    def captions(self) -> None:
        self._against_ctranslate2("captions", self._captions)

    def long(self) -> None:
        if folder := beside(self._data, "bible5"):
            data = DataConfig.parse({split: f"{folder}/{split}.{{lang}}*" for split in ("train", "dev", "test")})
            self._against_ctranslate2("long", Specimen.trained(data, "en-de", TRANSFORMER, self._seconds))

    def lstm(self) -> None:
        specimen = Specimen.trained(multi30k(self._data), "en-de", LSTM, self._seconds)
        folder = str(specimen.bundle.folder)
        contenders: dict[str, dict[str, Any]] = {"float32": {"precision": "float32"}, "fast": FAST}
        rates = self._race(
            "lstm_32",
            {name: ENGINES["nmtsweep"](folder, self._device, 32, **own) for name, own in contenders.items()},
            specimen.test,
        )
        self.figures["lstm_fast_over_float32_ratio"] = rates["fast"] / rates["float32"]

    def searches(self) -> None:
        sources, found = [pair.source for pair in self._captions.test], {}
        for name, own in SEARCHES.items():
            settings = {
                f"decode.{key}": value for key, value in ({"precision": "int8", "batch_size": 32} | own).items()
            }
            translator = nmt_core.load(self._captions.bundle.folder, settings, "cpu")
            translator.translate(sources[:64])
            effort = translator.system.effort = Effort()
            started, found[name] = time.perf_counter(), translator.translate(sources)
            figures = {"milliseconds": 1000 * (time.perf_counter() - started), **vars(effort)}
            for key, total in figures.items():
                self.figures[f"search_{name}_{key}_per_sentence"] = total / len(sources)
            self.figures[f"search_{name}_bleu"] = score(found[name], self._captions.test, "de").bleu
        self.figures["search_certified_differences"] = sum(map(str.__ne__, found["certified"], found["limit"]))

    def training(self) -> None:
        """Tokens a second with a vocabulary of 16,000, with and without reducing it."""
        for architecture, width in (("transformer", 128), ("lstm", 192)):
            shape = {"model.architecture": architecture, "model.width": width, "tokenizer.vocabulary_size": 16_000}
            rates = []
            for name, size in (("whole", None), ("reduced", 2048)):
                config = RunConfig.parse(shape | {"train.shortlist": size, "train.max_updates": 10**6})
                trainer = Trainer(self._captions.prepared, config, self._folder / f"{architecture}-{name}")
                trainer.run(lambda progress: progress.updates < _UPDATES_TIMED // 3)
                tokens, seconds = trainer.learner.totals[1].item(), trainer.progress.update_seconds
                trainer.run(lambda progress: progress.updates < _UPDATES_TIMED)
                rates.append((trainer.learner.totals[1].item() - tokens) / (trainer.progress.update_seconds - seconds))
                self.figures[f"training_{architecture}_{name}_tokens_per_second"] = rates[-1]
            self.figures[f"training_{architecture}_reduction_ratio"] = rates[1] / rates[0]

    def unknown(self) -> None:
        if data := self._spanish():
            specimen = Specimen.trained(data, "en-es", WORD_LEVEL, self._seconds)
            for how in ("mark", "copy", "replace"):
                translator = nmt_core.load(specimen.bundle.folder, {"decode.unknown_words": how})
                self.figures[f"unknown_{how}_bleu"] = evaluate(translator, specimen.test).bleu

    def shortlists(self) -> None:
        """What each size costs on a larger corpus, whose target language inflects."""
        if data := self._spanish():
            specimen = Specimen.trained(data, "en-es", {}, self._seconds)
            for name, own in {"float32": {}, "fast": FAST, "narrow": FAST | {"shortlist": _NARROW}}.items():
                self.figures[f"spanish_{name}_bleu"] = specimen.scored("gate", **own).bleu

    def _spanish(self) -> DataConfig | None:
        folder = beside(self._data, "tatoeba-en-es")
        return DataConfig(train=[f"{folder}/en-es.tsv*"]) if folder else None

    def _against_ctranslate2(self, label: str, specimen: Specimen) -> None:
        bundle, on_cpu = specimen.bundle, self._device == "cpu"
        ours = str(bundle.folder)
        theirs = str(export_ctranslate2(bundle.decoding({"decode.shortlist": _NARROW}), self._folder / label))
        peer = {"compute_type": "int8" if on_cpu else "float16", "threads": self._threads}
        contenders: dict[str, tuple[str, str, dict[str, Any]]] = {
            "fast": ("nmtsweep", ours, FAST if on_cpu else {}),
            "ctranslate2": ("ctranslate2", theirs, peer),
            "ctranslate2_vmap": ("ctranslate2", theirs, peer | {"use_vmap": True}),
        }
        exact = {
            "float32": ("nmtsweep", ours, {"precision": "float32"}),
            "float32_plain_text": ("nmtsweep", ours, {"precision": "float32", "text": "plain"}),
            "ctranslate2_float32": ("ctranslate2", theirs, peer | {"compute_type": "float32"}),
        }

        def race(
            entrants: dict[str, Any], batch: int, pairs: Sequence[Pair], rounds: int = _ROUNDS
        ) -> dict[str, float]:
            engines = {
                name: ENGINES[engine](at, self._device, batch, **own) for name, (engine, at, own) in entrants.items()
            }
            return self._race(f"{label}_{batch}", engines, pairs, rounds)

        alone = specimen.test[:: len(specimen.test) // _SENTENCES_ALONE or 1]
        for batch in (1, 32) if on_cpu else (1, 64, 500):
            rates = race(contenders, batch, alone if batch == 1 else specimen.test)
            self.figures[f"{label}_{batch}_speed_ratio"] = rates["fast"] / rates["ctranslate2"]
            self.figures[f"{label}_{batch}_over_vmap_ratio"] = rates["fast"] / rates["ctranslate2_vmap"]
        self.figures[f"{label}_fast_over_float32_ratio"] = (
            rates["fast"] / race(exact, batch, specimen.test, 1)["float32"]
        )
        for name, (engine, folder, options) in contenders.items():
            command = [sys.executable, "-m", "benchmarks.contenders", engine, folder, self._device, json.dumps(options)]
            started = time.perf_counter()
            subprocess.run(command, check=True)
            self.figures[f"{label}_{name}_cold_start_seconds"] = time.perf_counter() - started

    def _race(
        self, label: str, engines: dict[str, Translate], pairs: Sequence[Pair], rounds: int = _ROUNDS
    ) -> dict[str, float]:
        """Median sentences a second. They take turns, so that a change in the machine's pace meets them all."""
        sources = [pair.source for pair in pairs]
        seconds = {name: list[float]() for name in engines}
        for translate in engines.values():
            for warm_up in [sources[:100]] if self._device == "cpu" else [sources] * 2:
                translate(warm_up)
        for turn in range(rounds):
            for name, translate in engines.items():
                started, translations = time.perf_counter(), translate(sources)
                seconds[name].append(time.perf_counter() - started)
                if not turn:
                    self.figures[f"{label}_{name}_bleu"] = score(translations, pairs, "de").bleu
        rates = {name: len(sources) / statistics.median(times) for name, times in seconds.items()}
        for name, rate in rates.items():
            self.figures[f"{label}_{name}_sentences_per_second"] = rate
        return rates


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--threads", type=int, default=1, help="for every contender on a CPU")
    parser.add_argument("--seconds", type=float, default=300, help="to train each model; they are kept in .benchmarks")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(arguments.data, Path(folder), arguments.seconds, arguments.threads)
        for part in arguments.parts:
            getattr(benchmark, part)()
    benchmark.figures.finish(arguments.json)


if __name__ == "__main__":
    main()
