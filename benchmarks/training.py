"""Training beside eole and Sockeye, on the same tokens, shapes and batch size."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

import nmt_core
from benchmarks.harness import Figures, argument_parser, multi30k
from benchmarks.memory import peak_update_bytes
from benchmarks.throughput import Throughput, TrainingFailedError, matrix_flops, measure
from benchmarks.toolkits import Eole, Job, Own, Peer, Sockeye, Toolkit
from nmt_core.config import RunConfig
from nmt_core.data.direction import Direction
from nmt_core.data.preparation import prepare
from nmt_core.data.sources import Sources
from nmt_core.metrics import score
from nmt_core.models import build_model
from nmt_core.runtime.devices import describe, has_bfloat16, open_device
from nmt_core.sizing import MOST_TRIALS_ON_A_GPU, Sizing
from nmt_core.training.trainer import Trainer
from nmt_core.vocabulary import encode

SHAPES: dict[str, dict[str, Any]] = {
    "tiny": {"model.width": 128, "model.encoder_layers": 4, "model.decoder_layers": 4},
    "small": {"model.width": 512, "model.encoder_layers": 6, "model.decoder_layers": 6},
    "lstm": {"model.architecture": "lstm", "model.width": 512, "model.encoder_layers": 2, "model.decoder_layers": 2},
    "tiny_lstm": {"model.architecture": "lstm", "model.width": 192},
}
_SPEED_SETTINGS = {
    "tokenizer.vocabulary_size": 8000,
    "train.batch_tokens": 4096,
    "train.max_updates": 10**6,
    "train.validations": 1,
    "train.warmup": 1e-5,
    "train.learning_rate": 5e-4,
}
_REDUCED = {"train.shortlist": 2048}
_PEER_LEARNING_RATE = 4e-3
PEER_KINDS: list[type[Peer]] = [Eole, Sockeye]
KINDS: list[type[Toolkit]] = [Own, *PEER_KINDS]


class Benchmark:
    def __init__(self, data: Path, folder: Path, seconds: float) -> None:
        self.figures = Figures()
        self._folder = folder
        self._seconds = seconds
        self._numbers = count()
        self.device = open_device()
        self.prepared = prepare(Sources.locate(multi30k(data), Direction("en", "de"), folder), folder, needs=[])

    def job(self, config: RunConfig) -> Job:
        job = Job(self.prepared, config, self._folder / str(next(self._numbers)), self.device.type == "cuda")
        job.write_pieces()
        return job

    def fastest(self, kind: type[Toolkit], config: RunConfig, label: str) -> tuple[Throughput, str] | None:
        """Try each of a toolkit's variants. One that cannot train is reported and left out."""
        found = []
        for variant in kind.variants(self.job(config)):
            try:
                found.append((measure(kind(self.job(config), variant), self._seconds), variant))
                self.figures[f"{label}_{kind.name}_{variant}_tokens_per_second"] = found[-1][0].tokens_per_second
            except TrainingFailedError as failure:
                print(f"{label}: {kind.name} {variant} failed: {failure}", file=sys.stderr)
        return max(found, default=None)

    def speed(self, shape: str) -> None:
        config = RunConfig.parse(_SPEED_SETTINGS | SHAPES[shape])
        best = {kind: one for kind in KINDS if (one := self.fastest(kind, config, shape))}
        for kind, (throughput, _) in best.items():
            for name in ("startup_seconds", "warmup_seconds", "peak_megabytes"):
                self.figures[f"{shape}_{kind.name}_{name}"] = getattr(throughput, name)
        (ours, variant), peer = best.pop(Own), max(best, key=lambda kind: best[kind])
        self.figures[f"{shape}_speed_ratio"] = ours.tokens_per_second / best[peer][0].tokens_per_second
        # Apart, since the peers have nothing like it and it is not the same arithmetic.
        reduced = measure(Own(self.job(RunConfig.parse(config.flat() | _REDUCED)), variant), self._seconds)
        self.figures[f"{shape}_reduced_tokens_per_second"] = reduced.tokens_per_second
        self.figures[f"{shape}_reduced_speed_ratio"] = reduced.tokens_per_second / best[peer][0].tokens_per_second

        model = build_model(config.model, config.tokenizer.vocabulary_size)
        limit = matrix_flops(self.device, torch.bfloat16 if has_bfloat16(self.device) else torch.float32)
        used = 6 * sum(parameter.numel() for parameter in model.parameters()) * ours.tokens_per_second
        self.figures[f"{shape}_share_of_arithmetic_limit"] = used / limit
        if shape == "tiny":
            self.together(config, Own(self.job(config), variant), peer, best[peer][1])

    def together(self, config: RunConfig, own: Own, peer: type[Toolkit], variant: str) -> None:
        """A full device: our lanes, against as many of the faster peer's processes."""
        gpu, threads = own.job.gpu, torch.get_num_threads()
        trials = MOST_TRIALS_ON_A_GPU if gpu else threads
        own.trials = trials if gpu else 1
        ours = [own, *(Own(self.job(config), own.variant) for _ in range(trials // own.trials - 1))]
        theirs = [peer(self.job(config), variant) for _ in range(trials)]
        rates = []
        with ThreadPoolExecutor(trials) as pool, patch.dict(os.environ, OMP_NUM_THREADS="1"):
            for toolkits in (ours, theirs):
                results = pool.map(partial(measure, seconds=self._seconds), toolkits)
                rates.append(sum(result.tokens_per_second for result in results))
                self.figures[f"together_{toolkits[0].name}_tokens_per_second"] = rates[-1]
        self.figures["together_speed_ratio"] = rates[0] / rates[1]

    def recomputation(self) -> None:
        sizes = []
        for name in ("plain", "recomputed"):
            config = RunConfig.parse(_SPEED_SETTINGS | SHAPES["small"] | {"train.recompute": name == "recomputed"})
            vocabulary, pairs = encode(self.prepared, config.tokenizer)
            sizes.append(peak_update_bytes(config, pairs, len(vocabulary.tokenizer)) / 1e6)
            self.figures[f"small_{name}_activation_megabytes"] = sizes[-1]
        self.figures["recomputation_memory_ratio"] = sizes[0] / sizes[1]

    def contest(self, name: str, minutes: float) -> None:
        """Test BLEU after this long. A peer gets our default's shape, and a schedule fitted to its speed."""
        config = Sizing(self.prepared.summary.characters, describe(self.device), 60 * minutes).configure({})
        rows = self.prepared.rows("test")
        sources = [row[0] for row in rows]
        if name == Own.name:
            started = time.perf_counter()
            trainer = Trainer(self.prepared, config, self._folder / "checkpoint")
            trainer.run()
            seconds = time.perf_counter() - started
            translations = nmt_core.load(trainer.write_bundle(self._folder / "model").folder).translate(sources)
        else:
            (kind,) = (kind for kind in PEER_KINDS if kind.name == name)
            settings = config.flat() | {"train.learning_rate": _PEER_LEARNING_RATE}
            probe = RunConfig.parse(settings | {"train.max_updates": 10**6, "train.warmup": 1e-5})
            fastest = self.fastest(kind, probe, "contest")
            assert fastest
            updates = round(60 * minutes * fastest[0].updates_per_second)
            peer = kind(self.job(RunConfig.parse(settings | {"train.max_updates": updates})), fastest[1])
            started = time.perf_counter()
            subprocess.run(list(map(str, peer.command())), cwd=peer.job.folder, check=True, capture_output=True)
            seconds, translations = time.perf_counter() - started, peer.translate()
        self.figures[f"contest_{name}_seconds"] = seconds
        self.figures[f"contest_{name}_test_bleu"] = score(translations, rows, "de").bleu


def main() -> None:
    usual_shapes = list(SHAPES) if open_device().type == "cuda" else ["tiny", "lstm", "tiny_lstm"]
    names = [kind.name for kind in KINDS]
    parser = argument_parser(__doc__)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=usual_shapes)
    parser.add_argument("--seconds", type=float, default=12, help="how long each speed is measured")
    parser.add_argument("--contest", nargs="*", choices=names, help="instead, train these (or all) to a BLEU score")
    parser.add_argument("--minutes", type=float, default=10, help="for each contestant")
    arguments = parser.parse_args()
    # This product tunes glibc's allocator for itself. Without the same, the peers lose much time to page faults.
    os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**30), MALLOC_TRIM_THRESHOLD_=str(2**30))
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(arguments.data, Path(folder), arguments.seconds)
        if arguments.contest is not None:
            for name in arguments.contest or names:
                benchmark.contest(name, arguments.minutes)
        else:
            for shape in arguments.shapes:
                benchmark.speed(shape)
            benchmark.recomputation()
        benchmark.figures.finish(arguments.json)


if __name__ == "__main__":
    main()
