"""Trial state in Optuna.

A trial that was interrupted goes back to waiting, with its params, and the next `ask` hands it out again.
"""

import copy
import json
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.pruners import BasePruner
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import event, text

from nmt_core.data.prepared import Summary
from nmt_core.files import value_digest
from search_spaces.space import Defaults, Space
from search_spaces.strategy import Samplers, tpe
from search_spaces.transfer import Past, likeness
from tasks.board import owner_label
from tasks.databases import engine_options, ensure_database
from tasks.results import Counts
from tasks.workspace import Workspace

OWNER = "owner"
_CORPUS = "corpus"
_MOST_PASTS_READ = 100
_SAME_DIRECTION = 4  # how much more an earlier sweep of this direction counts

optuna.logging.set_verbosity(optuna.logging.ERROR)


class Study(optuna.Study):
    """Its trials are as of the last `refresh`, since reading them is most of what a trial's bookkeeping would cost."""

    def __init__(self, name: str, storage: RDBStorage, pruner: BasePruner | None, workspace: Workspace) -> None:
        super().__init__(name, storage, pruner=pruner)
        self._workspace = workspace
        self.refresh()

    def refresh(self) -> None:
        trials, by_state = super().get_trials(deepcopy=False), defaultdict(list)
        for trial in trials:
            by_state[trial.state].append(trial)
        self._known: tuple[list[FrozenTrial], dict[TrialState, list[FrozenTrial]]] = trials, by_state

    def get_trials(self, deepcopy: bool = True, states: Container[TrialState] | None = None) -> list[FrozenTrial]:
        trials, by_state = self._known
        if states is not None:
            wanted = [state for state in TrialState if state in states]
            trials = by_state[wanted[0]] if len(wanted) == 1 else [trial for trial in trials if trial.state in states]
        return [*map(copy.copy, trials)] if deepcopy else trials  # only plots and samplers ask, and they only read

    @contextmanager
    def locked(self, owner: str = "") -> Iterator[None]:
        """Up to date, with the trials of lost owners waiting again, and no other machine starting one."""
        with self._workspace.claim(f"study:{value_digest(self.study_name)}"):
            self.refresh()
            running = [(trial, trial.user_attrs.get(OWNER)) for trial in trials(self, TrialState.RUNNING)]
            alive = {
                who for _, who in running if who and (who == owner or self._workspace.is_claimed(owner_label(who)))
            }
            if lost := [trial for trial, who in running if who not in alive]:
                for trial in lost:
                    trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._study_id, trial.number)
                    with suppress(UpdateFinishedTrialError):
                        self._storage.set_trial_state_values(trial_id, TrialState.WAITING)
                self.refresh()
            yield


class Studies:
    def __init__(self, workspace: Workspace) -> None:
        url = ensure_database(workspace, "optuna", lambda url: RDBStorage(url).engine.dispose())
        self._workspace = workspace
        self._storage = RDBStorage(url, engine_kwargs=engine_options(workspace))
        if not workspace.server:
            # It commits some 25 times a trial. A power cut may then undo the last few, and no more.
            event.listen(self._storage.engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous=NORMAL"))
            self._storage.engine.dispose()

    def open(self, name: str, pruner: BasePruner | None = None) -> Study:
        with suppress(KeyError):
            return Study(name, self._storage, pruner, self._workspace)
        optuna.create_study(storage=self._storage, study_name=name, direction="maximize", load_if_exists=True)
        return Study(name, self._storage, pruner, self._workspace)

    def names(self, prefix: str) -> list[str]:
        """Oldest first."""
        query = "SELECT study_name FROM studies WHERE substr(study_name, 1, :length) = :prefix ORDER BY study_id"
        return [name for (name,) in self._rows(query, length=len(prefix), prefix=prefix)]

    def pasts(self, study: optuna.Study) -> Iterator[Past]:
        """The other studies that `describe` has marked, the most alike and then the newest first."""
        query = "SELECT study_id, study_name, value_json FROM study_user_attributes JOIN studies USING (study_id)"
        own, others = study.user_attrs[_CORPUS], []
        for study_id, name, written in self._rows(f"{query} WHERE key = :key ORDER BY study_id DESC", key=_CORPUS):
            if name != study.study_name:
                other = json.loads(written)
                closeness = _SAME_DIRECTION if other["direction"] == own["direction"] else 1
                others.append((likeness(own["pairs"], other["pairs"]) * closeness, study_id))
        for weight, study_id in sorted(others, key=lambda other: -other[0])[:_MOST_PASTS_READ]:
            yield Past(self._outcomes(study_id), weight)

    def _outcomes(self, study_id: int) -> list[FrozenTrial]:
        """Its trials, read again only when more have ended. Directions of a like size all read the same ones."""
        query = "SELECT count(*) FROM trials WHERE study_id = :study AND state NOT IN ('RUNNING', 'WAITING')"
        return _read_outcomes(self._storage, study_id, self._rows(query, study=study_id)[0][0])

    def requeue_lost(self, prefix: str) -> None:
        query = "SELECT DISTINCT study_name FROM studies JOIN trials USING (study_id) WHERE state = 'RUNNING'"
        for (name,) in self._rows(query):
            if name.startswith(prefix):
                with self.open(name).locked():
                    pass

    def _rows(self, query: str, **values: object) -> list[Any]:
        """Optuna's own calls would load every study with all its attributes."""
        with self._storage.engine.connect() as connection:
            return list(connection.execute(text(query), values))


@lru_cache(_MOST_PASTS_READ)
def _read_outcomes(storage: RDBStorage, study_id: int, ended: int) -> list[FrozenTrial]:
    found = storage.get_all_trials(study_id, deepcopy=False)
    for trial in found:
        trial.user_attrs = {}
    return found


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
    states = {state: len(trials(study, state)) for state in TrialState}
    return Counts(
        complete=states[TrialState.COMPLETE],
        pruned=states[TrialState.PRUNED],
        failed=states[TrialState.FAIL],
        running=states[TrialState.RUNNING],
    )


def ask(
    study: optuna.Study,
    space: Space,
    defaults: Defaults,
    starters: dict[str, dict[str, Any]],
    samplers: Samplers = tpe,
    owner: str = "",
) -> optuna.Trial:
    """An interrupted trial, or else the first untried of the named `starters`, or else a sampled one.

    Its attribute "settings" is its point in the space. The caller has the study locked.
    """
    if not trials(study, TrialState.WAITING):
        tried = {trial.user_attrs.get("role") for trial in trials(study)}
        if role := next((role for role in starters if role not in tried), None):
            study.enqueue_trial(starters[role], user_attrs={"role": role})
    trial = study.ask()
    trial.set_user_attr(OWNER, owner)
    # A seed for each trial: one for the study would repeat its first points whenever it is reopened.
    study.sampler = samplers(seed_for(study.study_name, trial.number))
    if "settings" not in trial.user_attrs:
        trial.set_user_attr("settings", space.sample(trial, defaults))
    return trial
