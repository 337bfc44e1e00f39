"""Which point to try next, and which trial to stop."""

import warnings

from optuna import Study
from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

_RANDOM_TRIALS = 4  # Optuna's 10 would be a small budget's whole sweep


def sampler(seed: int) -> BaseSampler:
    """TPE that models each architecture's params together. A reopened study needs a new seed."""
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        return TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, group=True)


class MarginPruner(BasePruner):
    """Stops a trial whose best BLEU so far is well under what the best finished trial had at that point.

    Pruning at the median kills heavily regularised trials, which start slowly and finish best.
    Steps are percentages of a run.
    """

    def __init__(self, margin: float = 0.1, first_step: int = 50) -> None:
        self._margin, self._first_step = margin, first_step

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        step = trial.last_step
        if step is None or not self._first_step <= step < 100:
            return False
        finished = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        if not finished:
            return False
        leader = max(finished, key=lambda other: other.values[0])
        pace = max((bleu for at, bleu in leader.intermediate_values.items() if at <= step), default=0)
        return max(trial.intermediate_values.values()) < (1 - self._margin) * pace
