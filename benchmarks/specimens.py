"""The trained models that benchmarks decode with. They are kept between runs."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Self, TypeVar

import torch

from nmt_core.bundle import Bundle
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.preparation import prepare
from nmt_core.data.prepared import Prepared
from nmt_core.data.sources import Sources
from nmt_core.data.splits import Pair
from nmt_core.evaluation import Evaluation
from nmt_core.files import remove, value_digest
from nmt_core.runtime.devices import describe, open_device
from nmt_core.schema import Settings
from nmt_core.sizing import Sizing
from nmt_core.training.run import start_run
from tasks.models import evaluate_bundle

KEPT_IN = Path(".benchmarks")

Result = TypeVar("Result")


@dataclass(frozen=True)
class Specimen:
    bundle: Bundle
    prepared: Prepared

    @classmethod
    def trained(cls, data: DataConfig, direction: str, settings: Settings, seconds: float) -> Self:
        return cls.trained_on(prepared_from(data, direction), settings, seconds)

    @classmethod
    def trained_on(cls, prepared: Prepared, settings: Settings, seconds: float, parent: Bundle | None = None) -> Self:
        folder = KEPT_IN / value_digest(prepared.summary.digest, settings, float(seconds), parent and parent.digest)
        if not folder.exists():
            print(f"Training {settings} for {seconds:.0f} s", file=sys.stderr)
            sizing = Sizing.of(prepared.summary, describe(open_device()), seconds)
            config = sizing.configure(settings, parent.config if parent else None)
            checkpoint = folder.with_suffix(".checkpoint")
            (run := start_run(prepared, config, checkpoint, parent=parent)).run()
            run.write_bundle(folder)
            remove(checkpoint)
        return cls(Bundle.open(folder), prepared)

    @property
    def test(self) -> list[Pair]:
        """The gate set, if the corpus has no test set."""
        return list(self.prepared.pairs("test")) or list(self.prepared.pairs("gate"))

    def scored(self, split: str = "test", **decode: object) -> Evaluation:
        return evaluate_bundle(
            self.bundle, self.prepared.rows(split), {f"decode.{key}": value for key, value in decode.items()}
        )


def prepared_from(data: DataConfig, direction: str) -> Prepared:
    sources = Sources.locate(data, Direction.parse(direction), KEPT_IN)
    return prepare(sources, KEPT_IN, needs=["dev"] if data.test else ["dev", "gate"])


def a_core_each(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Side by side, as a sweep trains on a CPU."""
    workers = 1 if open_device().type == "cuda" else len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(workers, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]
