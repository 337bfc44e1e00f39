"""The work that lanes do. Nothing here knows Prefect, MLflow or Optuna."""

import time
from collections.abc import Sequence
from pathlib import Path

from nmt_core.bundle import Bundle
from nmt_core.config import DecodeConfig, RunConfig
from nmt_core.data.prepared import Prepared
from nmt_core.data.splits import Row
from nmt_core.evaluation import Evaluation, evaluate
from nmt_core.files import remove
from nmt_core.training.progress import Callback, Progress
from nmt_core.training.trainer import Trainer
from nmt_core.translator import Translator

_SECONDS_BETWEEN_REPORTS = 1


class Jobs:
    def __init__(self, device: str, report: Callback) -> None:
        self._device, self._report = device, report

    def train(self, prepared: Prepared, config: RunConfig, folder: Path) -> tuple[Progress, Bundle | None]:
        """Train or resume in `folder`. There is no bundle if the report's answer stopped the run."""
        reported_at, validations = 0.0, 0

        def report_news(progress: Progress) -> bool:
            nonlocal reported_at, validations
            recent = time.monotonic() - reported_at < _SECONDS_BETWEEN_REPORTS
            if recent and len(progress.validations) == validations:
                return True
            reported_at, validations = time.monotonic(), len(progress.validations)
            return self._report(progress)

        trainer = Trainer(prepared, config, folder / "checkpoint.safetensors", self._device)
        if not (report_news(trainer.progress) and trainer.run(report_news)):
            return trainer.progress, None
        remove(folder / "bundle")
        return trainer.progress, trainer.write_bundle(folder / "bundle")

    def evaluate(
        self, bundles: Sequence[Bundle], decode: DecodeConfig, rows: Sequence[Row], on_cpu: bool
    ) -> Evaluation:
        return evaluate(Translator.of(bundles, decode, "cpu" if on_cpu else self._device), rows)
