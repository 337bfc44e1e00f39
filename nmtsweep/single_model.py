"""`nmtsweep train`: one model, with a progress bar and no servers."""

import sys
from pathlib import Path

from pydantic import BaseModel
from tqdm import tqdm

from nmt_core.bundle import require_vacant
from nmt_core.config import RunConfig
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.preparation import prepare
from nmt_core.data.sources import Sources
from nmt_core.errors import InputError
from nmt_core.files import remove
from nmt_core.runtime.devices import describe, open_device
from nmt_core.schema import Settings
from nmt_core.sizing import Sizing
from nmt_core.training.progress import Progress
from nmt_core.training.run import start_run
from tasks.models import evaluate_bundle, find_model, split_off
from tasks.workspace import Workspace


class Trained(BaseModel):
    output: Path
    dev_bleu: float
    dev_chrf: float
    updates: int
    seconds: float
    tokens_per_second: float


def train_one(
    direction: str, train: str | list[str], dev: str | None, output: Path, settings: Settings, parent: str | Path | None
) -> Trained:
    reading, settings = split_off("data", settings)
    data = DataConfig.parse({"train": train, "dev": dev, **reading}, "data")
    asked, device = RunConfig.parse(settings), open_device()
    require_vacant(output)
    start = find_model(parent, direction) if parent else None
    if start and start.legs:
        raise InputError("--parent is a pivot, which cannot be fine-tuned.")
    if data.monolingual:
        raise InputError("data.monolingual needs the reverse champion, so only a sweep takes it.")
    cache = Workspace.open().cache
    # A gate is held out here too, or this model would have seen the sentences that its promotion turns on.
    prepared = prepare(Sources.locate(data, Direction.parse(direction), cache), cache)
    print(prepared.describe(), file=sys.stderr)
    sizing = Sizing.of(prepared.summary, describe(device), asked.train.max_seconds, asked.train.max_updates)
    config = sizing.configure(settings, start.config if start else None)

    checkpoint = output.absolute().with_name(f"{output.absolute().name}.checkpoint")
    trainer = start_run(prepared, config, checkpoint, parent=start)
    told = len(trainer.progress.validations)
    with tqdm(total=1, bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining}", leave=False, disable=None) as bar:

        def show(progress: Progress) -> bool:
            nonlocal told
            bar.update(progress.fraction - bar.n)
            for validation in progress.validations[told:]:
                scores = f"dev loss {validation.dev_loss:.3f}, greedy BLEU {validation.dev_bleu:.1f}"
                bar.write(f"update {validation.updates}: {scores}", file=sys.stderr)
            told = len(progress.validations)
            return True

        trainer.run(show)
    bundle, progress = trainer.write_bundle(output), trainer.progress
    remove(checkpoint)
    scores = evaluate_bundle(bundle, prepared.rows("dev"))
    return Trained(
        output=output,
        dev_bleu=scores.bleu,
        dev_chrf=scores.chrf,
        updates=progress.updates,
        seconds=progress.seconds,
        tokens_per_second=progress.tokens_per_second,
    )
