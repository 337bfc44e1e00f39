"""Trial state in Optuna.

A trial that was interrupted goes back to waiting, with its params, and the next `ask` hands it out again.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

import optuna
from optuna.pruners import BasePruner
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from nmt_core.data.prepared import Summary
from nmt_core.files import value_digest
from search_spaces.space import Defaults, Space
from search_spaces.strategy import Samplers, tpe
from search_spaces.transfer import Past, likeness
from tasks.results import Counts
from tasks.sqlite import database_url, ensure_database
from tasks.workspace import Workspace

_CORPUS = "corpus"
_MOST_PASTS_READ = 100
_SAME_DIRECTION = 4  # how much more an earlier sweep of this direction counts

optuna.logging.set_verbosity(optuna.logging.ERROR)


class Studies:
    def __init__(self, workspace: Workspace) -> None:
        database = ensure_database(workspace, "optuna.db", lambda url: RDBStorage(url).engine.dispose())
        self._storage = RDBStorage(database_url(database), engine_kwargs={"connect_args": {"timeout": 120}})

    def open(self, name: str, pruner: BasePruner | None = None) -> optuna.Study:
        return optuna.create_study(
            storage=self._storage, study_name=name, direction="maximize", load_if_exists=True, pruner=pruner
        )

    def names(self, prefix: str) -> list[str]:
        """Oldest first."""
        return [name for name in optuna.get_all_study_names(self._storage) if name.startswith(prefix)]

    def pasts(self, study: optuna.Study) -> Iterator[Past]:
        """The other studies that `describe` has marked, the most alike and then the newest first."""
        own = study.user_attrs[_CORPUS]

        def alike(other: dict[str, Any]) -> float:
            return likeness(own["pairs"], other["pairs"]) * (
                _SAME_DIRECTION if other["direction"] == own["direction"] else 1
            )

        others = [
            (alike(other.user_attrs[_CORPUS]), other.study_name)
            for other in reversed(self._storage.get_all_studies())
            if _CORPUS in other.user_attrs and other.study_name != study.study_name
        ]
        for weight, name in sorted(others, key=lambda other: -other[0])[:_MOST_PASTS_READ]:
            yield Past(self._storage.get_all_trials(self._storage.get_study_id_from_name(name), deepcopy=False), weight)

    def requeue_running(self, name: str) -> None:
        study_id = self._storage.get_study_id_from_name(name)
        for trial in self._storage.get_all_trials(study_id, deepcopy=False, states=[TrialState.RUNNING]):
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
            self._storage.set_trial_state_values(trial_id, TrialState.WAITING)


@cache
def studies_in(workspace: Workspace) -> Studies:
    return Studies(workspace)


def describe(study: optuna.Study, summary: Summary) -> None:
    """Mark a study with its corpus, by which later ones judge how much to learn from it."""
    study.set_user_attr(_CORPUS, {"direction": str(summary.direction), "pairs": summary.pairs["train"]})


def seed_for(*names: object) -> int:
    return int(value_digest(*names)[:8], 16)


def trials(study: optuna.Study, *states: TrialState) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=states or None)


def best_first(study: optuna.Study) -> list[FrozenTrial]:
    return sorted(trials(study, TrialState.COMPLETE), key=lambda trial: -trial.values[0])


def count(study: optuna.Study) -> Counts:
    states = Counter(trial.state for trial in trials(study))
    return Counts(
        complete=states[TrialState.COMPLETE],
        pruned=states[TrialState.PRUNED],
        failed=states[TrialState.FAIL],
        running=states[TrialState.RUNNING],
    )


def ask(
    study: optuna.Study, space: Space, defaults: Defaults, starters: dict[str, dict[str, Any]], samplers: Samplers = tpe
) -> optuna.Trial:
    """An interrupted trial, or else the first untried of the named `starters`, or else a sampled one.

    Its attribute "settings" is its point in the space.
    """
    so_far = trials(study)
    if not any(trial.state == TrialState.WAITING for trial in so_far):
        tried = {trial.user_attrs.get("role") for trial in so_far}
        if role := next((role for role in starters if role not in tried), None):
            study.enqueue_trial(starters[role], user_attrs={"role": role})
    trial = study.ask()
    # A seed for each trial: one for the study would repeat its first points whenever it is reopened.
    study.sampler = samplers(seed_for(study.study_name, trial.number))
    if "settings" not in trial.user_attrs:
        trial.set_user_attr("settings", space.sample(trial, defaults))
    return trial
