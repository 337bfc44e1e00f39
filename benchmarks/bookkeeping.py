"""What a trial costs when its training costs nothing: in a real sweep, and wired as the three tutorials do it."""

import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import nmtsweep
from benchmarks.sweeps import write_sweep
from nmt_core.bundle import Bundle
from nmt_core.config import RunConfig
from nmt_core.evaluation import Evaluation
from nmt_core.sizing import Hardware
from nmt_core.training.progress import Progress, Validation
from nmtsweep.demo_corpus import write_corpus
from nmtsweep.services.prefect_server import prefect_server
from tasks.lanes import Lanes
from tasks.workspace import Workspace

_REPORTS = 10


def own_starts(folder: Path, trials: int) -> list[float]:
    """When each trial of a sweep began. Its one lane reports ten times and hands over a small, finished model."""
    write_corpus(folder, {"train": 500})
    data = {"train": f"{folder}/generated-train.{{lang}}"}
    starts = list[float]()
    random = np.random.default_rng(0)
    small = {"train.max_updates": 2, "model.width": 8}
    model = Bundle.open(nmtsweep.train("en-de", data["train"], None, folder / "model", small).output)

    class InstantLanes(Lanes):
        score = 0.0

        @cached_property
        def hardware(self) -> Hardware:
            self._hosts = [self]  # type: ignore[list-item]
            return Hardware(gpus=[], threads=1, bfloat16=False)

        def close(self) -> None:
            pass

        def run(self, job: str, *arguments: Any, on_report: Callable[[Any], bool] = lambda report: True) -> Any:
            if job == "evaluate":
                lines = [row[0] for row in next(iter(arguments[2].values()))]
                figures = dict.fromkeys(["bleu", "chrf", "sentences_per_second", "latency_ms"], self.score)
                texts = {"bleu_signature": "", "chrf_signature": "", "translations": lines}
                return Evaluation.model_validate({**figures, **texts, "sentences": len(lines)})
            starts.append(time.perf_counter())
            config: RunConfig = arguments[1]
            self.score = 50 - abs(np.log(config.train.learning_rate / 0.007)) + random.normal(0, 0.2)
            progress = Progress()
            for step in range(1, _REPORTS + 1):
                curves = dict.fromkeys(["learning_rate", "train_loss", "dev_loss", "dev_bleu"], self.score)
                progress.validations.append(
                    Validation.model_validate({"percent": 10 * step, "updates": step, **curves})
                )
                on_report(progress)
            return progress, model

    with patch("tasks.sweep_run.Lanes", InstantLanes):
        nmtsweep.sweep(
            write_sweep(folder, "instant", ["en-de"], data, budget={"trials": trials}, search={"decodings": 1})
        )
    return starts


def tutorial_starts(folder: Path, trials: int) -> list[float]:
    """A task for each trial: 5 sampled params, 20 logged ones, and 10 reports of 5 metrics. It stores no model."""
    import mlflow
    import optuna
    from prefect import flow, task
    from prefect.cache_policies import NO_CACHE

    starts, random = list[float](), np.random.default_rng(0)
    folder.mkdir()
    mlflow.set_tracking_uri(f"sqlite:///{folder}/tutorial-mlflow.db")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("tutorial", str(folder / "tutorial")))

    @task(cache_policy=NO_CACHE)
    def objective(trial: optuna.Trial) -> float:
        starts.append(time.perf_counter())
        params = {f"sampled {number}": trial.suggest_float(f"x{number}", 0, 1) for number in range(5)}
        with mlflow.start_run():
            mlflow.log_params(params | {f"fixed {number}": number for number in range(15)})
            for step in range(_REPORTS):
                mlflow.log_metrics({f"metric {number}": random.random() for number in range(5)}, step)
                trial.report(random.random(), step)
                trial.should_prune()
        return random.random()

    @flow
    def tutorial() -> None:
        optuna.create_study(storage=f"sqlite:///{folder}/tutorial-optuna.db").optimize(objective, n_trials=trials)

    with prefect_server(Workspace.open()):
        tutorial()
    return starts


def milliseconds_before(starts: list[float], trial: int, window: int = 40) -> float:
    return 1000 * (starts[trial - 1] - starts[trial - 1 - window]) / window
