"""The work that lanes do. Nothing here knows Prefect, MLflow or Optuna."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from nmt_core.bundle import Bundle
from nmt_core.config import DecodeConfig, RunConfig
from nmt_core.data.direction import Direction
from nmt_core.data.prepared import Prepared
from nmt_core.data.sources import Sources
from nmt_core.data.splits import Row
from nmt_core.data.synthesis import Translate, back_translated, distilled
from nmt_core.evaluation import Evaluation, evaluate, mean_of
from nmt_core.files import remove
from nmt_core.runtime.devices import describe, open_device
from nmt_core.sizing import Hardware
from nmt_core.training.progress import Callback, Progress
from nmt_core.training.run import start_run
from nmt_core.translator import Translator

_SECONDS_BETWEEN_REPORTS = 1


class Jobs:
    def __init__(self, device: str, report: Callback) -> None:
        self._device, self._report = device, report

    def describe(self) -> Hardware:
        return describe(open_device())

    def train(
        self, prepared: Prepared, config: RunConfig, folder: Path, parent: Bundle | None
    ) -> tuple[Progress, Bundle | None]:
        """Train or resume in `folder`. There is no bundle if the report's answer stopped the run."""
        reported_at, validations = 0.0, 0

        def report_news(progress: Progress) -> bool:
            nonlocal reported_at, validations
            recent = time.monotonic() - reported_at < _SECONDS_BETWEEN_REPORTS
            if recent and len(progress.validations) == validations:
                return True
            reported_at, validations = time.monotonic(), len(progress.validations)
            return self._report(progress)

        trainer = start_run(prepared, config, folder / "checkpoint.safetensors", self._device, parent)
        if not (report_news(trainer.progress) and trainer.run(report_news)):
            return trainer.progress, None
        remove(folder / "bundle")
        return trainer.progress, trainer.write_bundle(folder / "bundle")

    def evaluate(
        self,
        bundles: Sequence[Bundle],
        decode: DecodeConfig | None,
        sets: Mapping[Direction, Sequence[Row]],
        on_cpu: bool,
    ) -> Evaluation:
        """The ensemble of these bundles or, with no `decode`, the one bundle as it is."""
        device, each = "cpu" if on_cpu else self._device, {}
        for direction, rows in sets.items():
            own = [bundle.towards(direction) for bundle in bundles]
            translator = Translator.of(own, decode, device) if decode else Translator.open(own[0], device)
            each[direction] = evaluate(translator, rows, identifies=len(sets) == 1)
        return mean_of(each)

    def distil(self, prepared: Prepared, teacher: Bundle) -> Prepared:
        return distilled(prepared, teacher.digest, self._translation_by(teacher))

    def back_translate(self, prepared: Prepared, sources: Sources, reverse: Bundle) -> Prepared:
        return back_translated(prepared, sources, reverse.digest, self._translation_by(reverse))

    def _translation_by(self, bundle: Bundle) -> Translate:
        """It loads the model only if the text is not cached."""
        return lambda lines: Translator.open(bundle, self._device).stream(lines)
