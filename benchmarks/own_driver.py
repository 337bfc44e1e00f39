"""This product's trainer, printing what the peers' drivers print. Several trials share the process."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nmt_core.config import RunConfig
from nmt_core.data.prepared import Prepared
from nmt_core.runtime.devices import open_device, take_own_stream
from nmt_core.training.progress import Progress
from nmt_core.training.trainer import Trainer


def train(prepared: Prepared, config: RunConfig, checkpoint: Path) -> None:
    take_own_stream(open_device())
    trainer = Trainer(prepared, config, checkpoint)

    def report(progress: Progress) -> bool:
        loss, tokens = trainer.learner.totals.tolist()
        trainer.learner.totals.zero_()
        sys.stdout.write(f"progress {tokens:.0f} {loss / tokens}\n")
        sys.stdout.flush()
        return True

    trainer.run(report)


def main(prepared: str, config: str, folder: str, trials: str) -> None:
    arguments = Prepared(Path(prepared)), RunConfig.model_validate_json(config)
    with ThreadPoolExecutor(int(trials)) as lanes:
        list(lanes.map(lambda number: train(*arguments, Path(folder, str(number))), range(int(trials))))


if __name__ == "__main__":
    main(*sys.argv[1:])
