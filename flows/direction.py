"""The flow for one direction: prepare, train, assemble, evaluate, promote."""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import closing, suppress
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import Any
from uuid import UUID

from optuna import Study
from optuna.trial import TrialState
from prefect import flow
from prefect.client.schemas.objects import State
from prefect.exceptions import CancelledRun
from prefect.futures import PrefectFuture
from prefect.runtime import flow_run
from prefect.states import Cancelled
from prefect.task_runners import ThreadPoolTaskRunner

from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from nmt_core.files import remove, value_digest
from tasks.announcements import ProgressBar, announce_links, announce_table, say
from tasks.assembly import Assembly, assemble_trial
from tasks.campaign import Campaign
from tasks.challenge import evaluate_winner, promote_winner
from tasks.lanes import InterruptedJobError
from tasks.leaderboard import leaderboard
from tasks.preparation import prepare_data
from tasks.results import Counts, DirectionResult, Findings
from tasks.studies import best_first, count, trials
from tasks.sweep_run import SweepRun
from tasks.training import TrialFailedError, train_trial

_FAILURES_BEFORE_GIVING_UP = 5
_MOST_LANES = 128

current_sweep: ContextVar[SweepRun] = ContextVar("current_sweep")


class NoModelError(Exception):
    """Every trial of a direction failed."""

    def __init__(self, reason: str, counts: Counts, bad_input: bool) -> None:
        super().__init__(reason)
        self.counts, self.bad_input = counts, bad_input


@flow(
    name="direction",
    flow_run_name="{sweep} {direction}",
    task_runner=ThreadPoolTaskRunner(max_workers=_MOST_LANES),
    persist_result=False,
)
def direction_flow(sweep: str, direction: str) -> DirectionResult | State[Any]:
    """Finds the best model for one direction, and puts it through the promotion gate."""
    run, started = current_sweep.get(), time.monotonic()
    run.watched[1:] = [UUID(flow_run.id)]
    data = run.plan.directions[Direction.parse(direction)].config.data
    campaign = Campaign(run, prepare_data(run.workspace, run.config.name, data, direction), started)
    try:
        result = _search_and_promote(campaign)
    except (InputError, NoModelError):
        campaign.record.end("FAILED")
        raise
    except (InterruptedJobError, CancelledRun):
        return Cancelled()
    campaign.record.end()
    remove(campaign.scratch.parent)  # with the checkpoints of studies that this one has superseded
    return result


def _search_and_promote(campaign: Campaign) -> DirectionResult:
    summary, record = campaign.prepared.summary, campaign.record
    campaign.log_dataset(record)
    record.log({f"{kind}/{name}": n for kind in ("pairs", "dropped") for name, n in getattr(summary, kind).items()})
    record.log_text("corpus-check.json", campaign.prepared.check.model_dump_json(indent=2))
    announce_links(
        {f"{campaign.direction} and its trials": record.link}, campaign.config.name, campaign.direction, "mlflow"
    )

    findings = _findings(campaign)
    description = f"Best trials of {campaign.direction}, on dev"
    announce_table(leaderboard(campaign.study), description, campaign.config.name, campaign.direction, "leaderboard")
    decision = promote_winner(campaign, findings)
    scores = {"dev_bleu": findings.dev_bleu, "test_bleu": findings.test_bleu}
    record.log({key: bleu for key, bleu in scores.items() if bleu is not None}, tags={"decision": decision.action})
    return DirectionResult(
        trials=count(campaign.study),
        dev_bleu=findings.dev_bleu,
        test_bleu=findings.test_bleu,
        dev_chrf=findings.dev_chrf,
        test_chrf=findings.test_chrf,
        promoted=decision.promoted,
        reason=decision.reason,
        version=decision.version,
        study=campaign.study.study_name,
        findings=findings,
    )


def _findings(campaign: Campaign) -> Findings:
    """Search, unless this study has already finished under the same terms."""
    config, study = campaign.config, campaign.study
    budget = value_digest(config.budget.flat())
    terms = value_digest(budget, campaign.spaces.assemble.digest, config.promotion.limits)
    if (finished := study.user_attrs.get("finished")) and finished["terms"] == terms:
        findings = Findings.model_validate(finished["findings"])
        if campaign.tracking.record(findings.run_id).has_model():
            say(f"{campaign.direction}: data and settings are unchanged, so there is nothing to train")
            return findings
    if study.user_attrs.get("spent") != budget or trials(study, TrialState.WAITING):
        _train(campaign)
        study.set_user_attr("spent", budget)

    assembly = Assembly(campaign)
    _fill_lanes(
        campaign,
        assembly.study,
        assembly.trials_at_once,
        assembly.allows_trial,
        lambda: assemble_trial.submit(assembly, assembly.next_trial()),
    )
    findings = evaluate_winner(assembly)
    study.set_user_attr("finished", {"terms": terms, "findings": findings.model_dump(mode="json")})
    return findings


def _train(campaign: Campaign) -> None:
    study, timetable = campaign.study, campaign.timetable
    campaign.spaces.train.check(campaign.sizing.defaults)
    if adopted := campaign.adopt_trials():
        say(f"{campaign.direction}: kept {adopted} earlier trials that fit the edited space")
    failed_before = count(study).failed

    def allows_trial(started: int) -> bool:
        counts = count(study)
        if not counts.complete and counts.failed - failed_before >= _FAILURES_BEFORE_GIVING_UP:
            return False
        lengths = [trial.user_attrs["seconds"] for trial in best_first(study)]
        usual = statistics.median(lengths) if lengths else math.inf
        return timetable.allows_trial(started, usual)

    def show_progress() -> None:
        best = [f"best {campaign.describe(trial.values[0])}" for trial in best_first(study)[:1]]
        ended = count(study).ended
        fraction = timetable.fraction(ended + sum(campaign.running.copy().values()))
        bar.show(fraction, ", ".join([f"{ended} trials", *best]))

    with closing(ProgressBar(str(campaign.direction))) as bar:
        _fill_lanes(
            campaign,
            study,
            campaign.trials_at_once,
            allows_trial,
            lambda: train_trial.submit(campaign, campaign.next_trial()),
            show_progress,
        )
        bar.show(1)
    if not best_first(study):
        last = trials(study, TrialState.FAIL)[-1].user_attrs["result"]
        counts = count(study)
        raise NoModelError(f"all {counts.failed} trials failed. The last: {last['error']}", counts, last["bad_input"])


def _fill_lanes(
    campaign: Campaign,
    study: Study,
    at_once: int,
    allows_trial: Callable[[int], bool],
    submit: Callable[[], PrefectFuture[Any]],
    tick: Callable[[], None] = lambda: None,
) -> None:
    """Keep every lane busy with interrupted trials, then with new ones while their number is allowed."""
    ended: SimpleQueue[PrefectFuture[Any]] = SimpleQueue()
    running, started = 0, count(study).ended
    try:
        while True:
            while running < at_once and (trials(study, TrialState.WAITING) or allows_trial(started)):
                submit().add_done_callback(ended.put)
                running, started = running + 1, started + 1
            if not running:
                return
            with suppress(Empty, TrialFailedError):
                future = ended.get(timeout=1)
                running -= 1
                future.result()
            tick()
    except BaseException:
        campaign.lanes.close()  # or the flow would wait for its other trials to finish
        raise
