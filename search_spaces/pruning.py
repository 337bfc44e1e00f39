"""Which trial to stop."""

from collections.abc import Sequence

from optuna import Study
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState


class MarginPruner(BasePruner):
    """Stops a trial whose best score so far is well under what the best finished trial had at that point.

    Pruning at the median kills heavily regularised trials, which start slowly and finish best. So the margin
    is `margin` from half-way through the leader's run, and four times that at a quarter. Nothing is stopped before.
    Scores are positive, and greater is better. Only trials that agree in the params `within` are compared.
    """

    def __init__(self, margin: float = 0.1, within: Sequence[str] = ()) -> None:
        self._margin, self._within = margin, within

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        rivals = [
            other
            for other in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
            if other.intermediate_values
            and all(other.params.get(name) == trial.params.get(name) for name in self._within)
        ]
        if trial.last_step is None or not rivals:
            return False
        leader = max(rivals, key=lambda other: other.values[0])
        progress = trial.last_step / max(leader.intermediate_values)
        if progress < 0.25:
            return False
        pace = max((score for step, score in leader.intermediate_values.items() if step <= trial.last_step), default=0)
        return max(trial.intermediate_values.values()) < (1 - self._margin * max(1, 0.5 / progress) ** 2) * pace
