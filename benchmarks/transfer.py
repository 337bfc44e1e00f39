"""The transfer sampler beside TPE, on real training: how soon a new direction reaches TPE's best of 20 trials.

Three directions of tatoeba-small are tuned first. Every trial is the default space's, with a fixed number of updates.
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import optuna
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial

from benchmarks.harness import Figures, beside, run_parts
from benchmarks.specimens import a_core_each, prepared_from
from benchmarks.sweeps import splits_in
from nmt_core.data.config import DataConfig
from nmt_core.runtime.devices import describe, open_device
from nmt_core.sizing import Sizing
from nmt_core.training.trainer import Trainer
from search_spaces.space import Spaces
from search_spaces.transfer import Past, TransferSampler

_EARLIER, _NEW = ["en-de", "de-en", "en-nl"], "en-es"
_SEEDS, _TRIALS, _TRANSFER_TRIALS = 3, 20, 8
_SHORT = {
    "tokenizer.vocabulary_size": 1500,
    "train.max_updates": 120,
    "train.batch_tokens": 512,
    "train.shortlist": None,
}
_SMALL = {"model.width": 64, "model.encoder_layers": 1, "model.decoder_layers": 1, "train.validations": 1}


def _tune(data: DataConfig, direction: str, trials: int, seed: int, pasts: list[Past] | None) -> list[FrozenTrial]:
    """With TPE, if there are no `pasts`. The score is greedy BLEU on dev."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    prepared = prepared_from(data, direction)
    space = Spaces.load("default", {}).train
    sizing = Sizing.of(prepared.summary, describe(open_device()), updates=120)
    sampler: BaseSampler = TPESampler(seed=seed) if pasts is None else TransferSampler(space.encoding(), pasts, seed)

    def bleu(trial: optuna.Trial) -> float:
        settings = space.sample(trial, lambda architecture: sizing.defaults(architecture) | _SMALL)
        config = sizing.configure({**_SHORT, **_SMALL, **settings, "train.seed": 100 * seed + trial.number})
        with tempfile.TemporaryDirectory() as folder:
            (trainer := Trainer(prepared, config, Path(folder, "checkpoint"))).run()
        return trainer.progress.validations[-1].dev_bleu

    (study := optuna.create_study(direction="maximize", sampler=sampler)).optimize(bleu, trials)
    return study.trials


def transfer(folder: Path, figures: Figures) -> None:
    if not (tatoeba := beside(folder, "tatoeba-small")):
        return
    tune = partial(_tune, DataConfig.parse(splits_in(tatoeba, "{pair}.{lang}")))
    jobs = [partial(tune, direction, _TRIALS, 0, None) for direction in _EARLIER]
    studies = a_core_each(jobs + [partial(tune, _NEW, _TRIALS, 1 + seed, None) for seed in range(_SEEDS)])
    pasts = [Past(trials, 1) for trials in studies[: len(_EARLIER)]]
    rivals = studies[len(_EARLIER) :]
    ours = a_core_each([partial(tune, _NEW, _TRANSFER_TRIALS, 1 + seed, pasts) for seed in range(_SEEDS)])

    def mean_best(runs: list[list[FrozenTrial]], trials: int) -> float:
        return statistics.fmean(max(trial.values[0] for trial in run[:trials]) for run in runs)

    for trials in (_TRANSFER_TRIALS, _TRIALS):
        figures[f"tpe_bleu_after_{trials}"] = mean_best(rivals, trials)
    for trials in range(1, _TRANSFER_TRIALS + 1):
        figures[f"transfer_bleu_after_{trials}"] = mean_best(ours, trials)


if __name__ == "__main__":
    run_parts(__doc__, {"transfer": transfer})
