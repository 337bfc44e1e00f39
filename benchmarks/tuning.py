"""What a default sweep of English to Spanish gains over its own first trial, the untuned default, on a test set."""

import time
from pathlib import Path
from typing import Any

import nmtsweep
from benchmarks.harness import Figures, beside, run_parts
from benchmarks.sweeps import new_workspace, splits_in, write_sweep
from nmt_core.data.splits import write_rows
from nmt_core.data.text import fingerprint
from tasks.models import open_registry

_ONE_TESTED_IN = 40


def small(folder: Path, figures: Figures) -> None:
    """20,000 short pairs, which leave time for many trials."""
    if tatoeba := beside(folder, "tatoeba-small"):
        with new_workspace() as work:
            _sweep(figures, "small", work, splits_in(tatoeba, "{pair}.{lang}"), budget={"minutes": 15})


def whole(folder: Path, figures: Figures) -> None:
    """119,000 pairs at the default budget. They have no test set, so one is taken by a hash of the English side."""
    if tatoeba := beside(folder, "tatoeba-en-es"):
        corpus = next(tatoeba.glob("en-es.tsv*"))
        with new_workspace() as work:
            pairs = nmtsweep.corpus_show(corpus, "en-es")
            tested = (pair for pair in pairs if fingerprint(pair.source) % _ONE_TESTED_IN == 0)
            write_rows(test := work / "test.en-es.tsv", tested)
            _sweep(figures, "whole", work, {"train": str(corpus), "test": str(test)})


def _sweep(figures: Figures, name: str, work: Path, data: dict[str, str], **more: Any) -> None:
    """The best single model is the best on dev, and decodes as the default does."""
    started = time.perf_counter()
    findings = nmtsweep.sweep(write_sweep(work, name, ["en-es"], data, **more)).directions["en-es"].findings
    assert findings and findings.default_bleu and findings.test_bleu and findings.tuning_gain
    figures[f"{name}_minutes"] = (time.perf_counter() - started) / 60
    tracking = open_registry().tracking
    runs = list(tracking.runs(tracking.experiment(name), kind="train"))
    best = max(runs, key=lambda run: run.data.metrics.get("dev_bleu", 0))
    single = nmtsweep.evaluate(f"runs:/{best.info.run_id}/model", data["test"])
    figures[f"{name}_trials"] = len(runs)
    figures[f"{name}_test_sentences"] = single.sentences
    figures[f"{name}_ensemble_size"] = findings.ensemble_size
    figures[f"{name}_untuned_bleu"] = findings.default_bleu
    for kind, bleu in (("single", single.bleu), ("ensemble", findings.test_bleu)):
        figures[f"{name}_{kind}_bleu"] = bleu
        figures[f"{name}_{kind}_ratio"] = bleu / findings.default_bleu
    figures[f"{name}_least_gain"], figures[f"{name}_most_gain"] = findings.tuning_gain.interval


if __name__ == "__main__":
    run_parts(__doc__, {"small": small, "whole": whole})
