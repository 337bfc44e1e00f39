"""Keeps a machine's lanes busy with a study's trials."""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from optuna.trial import TrialState
from prefect.futures import PrefectFuture

from tasks.announcements import ProgressBar
from tasks.assembly import Assembly, assemble_trial
from tasks.campaign import Campaign
from tasks.lanes import InterruptedJobError
from tasks.studies import Study, count, trials
from tasks.training import TrialFailedError, train_trial

_FAILURES_BEFORE_GIVING_UP = 5
_RECENT_TRIALS = 50


class NoModelError(Exception):
    """Every trial of a direction failed."""

    def __init__(self, study: Study) -> None:
        self.counts = count(study)
        last = trials(study, TrialState.FAIL)[-1].user_attrs["result"]
        self.bad_input = last["bad_input"]
        super().__init__(f"all {self.counts.failed} trials failed. The last: {last['error']}")


def train(
    campaign: Campaign, most: float = math.inf, on_spent: Callable[[], None] = lambda: None, waits: bool = True
) -> bool:
    """Train until the study has `most` trials, or its budget is spent. Returns whether that would allow more.

    `on_spent` is called when no more may start. Unless it `waits`, other machines' trials may still be running.
    """
    study, timetable, shown_at = campaign.study, campaign.timetable, 0.0
    failed_before = count(study).failed if math.isinf(most) else 0

    def budget_allows(started: int) -> bool:
        counts = count(study)
        if not counts.complete and counts.failed - failed_before >= _FAILURES_BEFORE_GIVING_UP:
            return False
        lengths = [
            trial.user_attrs["result"]["seconds"] for trial in trials(study, TrialState.COMPLETE)[-_RECENT_TRIALS:]
        ]
        return timetable.allows_trial(started, statistics.median(lengths) if lengths else math.inf)

    def show_progress() -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= 1:
            shown_at, ended = time.monotonic(), count(study).ended
            best = max((trial.values[0] for trial in trials(study, TrialState.COMPLETE)), default=None)
            note = f"{ended} trials" + ("" if best is None else f", best {campaign.describe(best)}")
            bar.show(timetable.fraction(ended + sum(campaign.running.copy().values())), note)

    with closing(ProgressBar(str(campaign.direction))) as bar:
        lanes = _Feeder(campaign, study, campaign.trials_at_once, show_progress, on_spent, waits)
        lanes.fill(
            lambda started: started < most and budget_allows(started),
            lambda: train_trial.submit(campaign, campaign.next_trial()),
        )
        bar.show(1)
    return budget_allows(len(trials(study)))


def assemble(campaign: Campaign) -> Assembly:
    assembly = Assembly(campaign)
    lanes = _Feeder(campaign, assembly.study, assembly.trials_at_once)
    lanes.fill(assembly.allows_trial, lambda: assemble_trial.submit(assembly, assembly.next_trial()))
    return assembly


@dataclass
class _Feeder:
    campaign: Campaign
    study: Study
    at_once: int
    tick: Callable[[], None] = lambda: None
    on_spent: Callable[[], None] = lambda: None
    waits: bool = True

    def fill(self, allows_trial: Callable[[int], bool], submit: Callable[[], PrefectFuture[Any]]) -> None:
        """Start interrupted trials, and then new ones while `allows_trial` does, given how many there are."""
        ended: SimpleQueue[PrefectFuture[Any]] = SimpleQueue()
        study, running, is_spent = self.study, 0, False
        try:
            while True:
                if running < self.at_once:
                    with study.locked(self.campaign.run.owner):
                        if trials(study, TrialState.WAITING) or allows_trial(len(trials(study))):
                            submit().add_done_callback(ended.put)
                            running += 1
                            continue
                    if not is_spent:
                        is_spent = True
                        self.on_spent()
                    if not running and not (self.waits and trials(study, TrialState.RUNNING)):
                        return
                with suppress(Empty, TrialFailedError):
                    future = ended.get(timeout=1 if running else 0.2)
                    running -= 1
                    future.result()
                if self.campaign.lanes.closed:
                    raise InterruptedJobError("the sweep was stopped")
                self.tick()
        except BaseException:
            self.campaign.lanes.close()  # or the flow would wait for its other trials to finish
            raise
