"""What the platform costs: for a trial, over thousands of trials and directions, and across workers."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice, permutations
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil

import nmtsweep
from benchmarks.bookkeeping import milliseconds_before, own_starts, tutorial_starts
from benchmarks.harness import Figures, beside, multi30k, run_parts
from benchmarks.postgres import postgres, postgres_programs
from benchmarks.sweeps import NMTSWEEP, new_workspace, running, seconds_of, services, splits_in, write_sweep
from nmt_core.data.lines import file_lines
from tasks.models import open_registry
from tasks.studies import count, studies_in, trials
from tasks.workspace import Workspace

_TINY = {
    "tokenizer.vocabulary_size": 1024,
    "model.width": 32,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "train.batch_tokens": 512,
    "train.max_updates": 20,
    "train.validations": 1,
    "train.validation_sentences": 10,
}


def bookkeeping(folder: Path, figures: Figures) -> None:
    """The tutorials' wiring runs before and after, since the disk's speed drifts."""
    with new_workspace() as work:
        tutorial = [milliseconds_before(tutorial_starts(work / "before", 150), 150, 100)]
        starts = own_starts(work, 5000)
        tutorial.append(milliseconds_before(tutorial_starts(work / "after", 150), 150, 100))
    figures["tutorial_milliseconds"] = statistics.fmean(tutorial)
    figures["trial_100_milliseconds"] = early = milliseconds_before(starts, 150, 100)
    figures["trial_5000_milliseconds"] = late = milliseconds_before(starts, 5000, 100)
    figures["bookkeeping_ratio"] = statistics.fmean(tutorial) / early
    figures["growth"] = late / early


def share(folder: Path, figures: Figures) -> None:
    """Of a worker's time that goes to training and decoding, in a sweep of 30-second trials."""
    with new_workspace() as work:
        data, fixed = multi30k(folder).model_dump(), {"train.max_seconds": 30}
        nmtsweep.sweep(write_sweep(work, "overhead", ["en-de"], data, budget={"trials": 8}, fixed=fixed))
        tracking = open_registry().tracking
        runs = list(tracking.runs(tracking.experiment("overhead"), kind="train"))
    # Time counts from the first trial's start to the last one's, while every lane has work to take.
    starts = sorted(run.info.start_time / 1000 for run in runs)
    lanes = int(runs[0].data.metrics["trials_at_once"])
    ended = sorted(runs, key=lambda run: run.info.end_time)[: len(runs) - lanes]
    available = sum(start - starts[0] for start in starts[-lanes:])
    for name, keys in {
        "updates": ["update_seconds"],
        "training_and_decoding": ["training_seconds", "decoding_seconds"],
    }.items():
        figures[f"share_in_{name}"] = sum(run.data.metrics.get(key, 0) for run in ended for key in keys) / available
    figures["trials_per_hour"] = 3600 * len(ended) * lanes / available


def _cut(massive: Path, work: Path) -> dict[str, str]:
    """The first 3,000 training lines of each language, and 30 each for dev and gate."""
    for path in massive.glob("train.*"):
        lines = file_lines(path, path.name)
        for split, size in {"train": 3000, "dev": 30, "gate": 30}.items():
            (work / f"{split}.{path.name.split('.')[1]}").write_text("\n".join(islice(lines, size)), encoding="utf-8")
    return {split: f"{work}/{split}.{{lang}}" for split in ("train", "dev", "gate")}


def _memory_while(process: subprocess.Popen[bytes]) -> Iterator[float]:
    """Megabytes that it and its children hold, every few seconds."""
    while process.poll() is None:
        parent = psutil.Process(process.pid)
        yield sum(one.memory_info().rss for one in [parent, *parent.children(recursive=True)]) / 1e6
        time.sleep(5)


def thousands(folder: Path, figures: Figures) -> None:
    """A real sweep of 2,000 very short trials over 100 directions, with the services up."""
    if not (massive := beside(folder, "massive51")):
        return
    with new_workspace() as work, services() as (prefect, mlflow):
        more = {"budget": {"trials": 20}, "fixed": _TINY, "search": {"decodings": 1}}
        file = write_sweep(work, "thousands", ["en-*", "*-en"], _cut(massive, work), **more)
        started = time.perf_counter()
        with subprocess.Popen([*NMTSWEEP, "sweep", str(file)], stdout=subprocess.DEVNULL) as sweep:
            memory = list(_memory_while(sweep))
        figures["thousands_minutes"] = (time.perf_counter() - started) / 60
        figures["thousands_exit_status"] = sweep.returncode
        for tenth in (1, 5, 9):
            figures[f"thousands_megabytes_at_{tenth}0_percent"] = memory[len(memory) * tenth // 10]
        workspace, tracking = Workspace.open(), open_registry().tracking
        studies, experiment = studies_in(workspace), tracking.experiment("thousands")
        figures["thousands_in_optuna"] = sum(
            count(studies.open(name)).ended for name in studies.names("") if name.endswith("/train")
        )
        figures["thousands_in_mlflow"] = len(list(tracking.runs(experiment, kind="train")))
        figures["thousands_decisions"] = len(list(tracking.runs(tracking.experiment("(promotions)"), kind="decision")))
        figures["thousands_workspace_megabytes"] = (
            sum(path.stat().st_size for path in workspace.home.glob("*.db")) / 1e6
        )
        user, _, password = workspace.login.partition(":")
        with httpx.Client(auth=(user, password), timeout=120, trust_env=False) as browser:
            named = {"task_runs": {"name": {"like_": " trial "}}}
            figures["thousands_in_prefect"] = browser.post(f"{prefect}/api/task_runs/count", json=named).json()
            for name, (address, body) in {
                "prefect": (f"{prefect}/api/task_runs/filter", {"limit": 100, "sort": "EXPECTED_START_TIME_DESC"}),
                "mlflow": (
                    f"{mlflow}/ajax-api/2.0/mlflow/runs/search",
                    {"experiment_ids": [experiment], "max_results": 100},
                ),
            }.items():
                figures[f"{name}_page_seconds"] = (
                    browser.post(address, json=body).raise_for_status().elapsed.total_seconds()
                )


def directions(folder: Path, figures: Figures) -> None:
    """A dry run of all 2,550, and listing as many champions. They are registered without a model behind them."""
    if not (massive := beside(folder, "massive51")):
        return
    with new_workspace() as work:
        figures["dry_run_seconds"] = seconds_of(
            "sweep", write_sweep(work, "all", ["*-*"], splits_in(massive)), "--dry-run"
        )
        client = open_registry().tracking.client
        tags = {f"figure {number}": "1.0" for number in range(16)}
        for source, target in permutations([path.name.split(".")[1] for path in massive.glob("train.*")], 2):
            name = client.create_registered_model(f"nmtsweep-{source}-{target}").name
            client.set_registered_model_alias(
                name, "champion", client.create_model_version(name, str(work), tags=tags).version
            )
        figures["champions_listed"] = len(nmtsweep.champions())
        figures["champions_seconds"] = seconds_of("champions")


def workers(folder: Path, figures: Figures) -> None:
    """8 equal trials of one direction, on one worker and then two, with a core each. The head shares those cores."""
    if not (programs := postgres_programs()):
        return
    fixed = {"train.max_updates": 60, "train.validations": 1}
    data = multi30k(folder).model_dump(exclude={"test"})
    more = {
        "space": {"train.learning_rate": {"low": 0.005, "high": 0.01}},
        "search": {"pruner": "none", "decodings": 1},
    }
    with (
        postgres(programs) as url,
        patch.dict(os.environ, NMTSWEEP_DATABASE_URL=url),
        new_workspace() as work,
        ExitStack() as stack,
    ):
        stack.enter_context(services())
        for number, core in enumerate(sorted(os.sched_getaffinity(0))[:2], start=1):
            own = {"NMTSWEEP_HOME": f"{work}/worker{number}", "OMP_NUM_THREADS": "1"}
            stack.enter_context(running("worker", before=["taskset", "-c", str(core)], **own))
            file = write_sweep(work, f"on{number}", ["en-de"], data, budget={"trials": 8}, fixed=fixed, **more)
            figures[f"workers_{number}_seconds"] = seconds_of("sweep", file)
            studies = studies_in(Workspace.open())
            done = trials(studies.open(studies.names(f"on{number}/")[0]))
            times = [moment for trial in done for moment in (trial.datetime_start, trial.datetime_complete) if moment]
            figures[f"workers_{number}_training_seconds"] = (max(times) - min(times)).total_seconds()
    for name, key in (("workers_ratio", "seconds"), ("workers_training_ratio", "training_seconds")):
        figures[name] = figures[f"workers_1_{key}"] / figures[f"workers_2_{key}"]


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (bookkeeping, share, directions, workers, thousands)})
