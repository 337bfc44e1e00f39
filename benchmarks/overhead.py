"""The share of a worker's time that goes to training and decoding, in a real sweep of 30-second trials."""

import os
import tempfile
from pathlib import Path

import yaml

import nmtsweep
from benchmarks.harness import Figures, argument_parser, multi30k
from tasks.commands import open_registry


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--trials", type=int, default=8)
    arguments, figures = parser.parse_args(), Figures()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NMTSWEEP_HOME"] = f"{folder}/workspace"
        file = Path(folder, "sweep.yaml")
        sweep = {"name": "overhead", "directions": ["en-de"], "data": multi30k(arguments.data).model_dump()}
        file.write_text(
            yaml.safe_dump(sweep | {"budget": {"trials": arguments.trials}, "fixed": {"train.max_seconds": 30}})
        )
        nmtsweep.sweep(file)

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
    figures.finish(arguments.json)


if __name__ == "__main__":
    main()
