"""The flow for one turn at a direction: prepare, train, assemble, evaluate, promote."""

import math
import time
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from optuna.trial import TrialState
from prefect import flow
from prefect.client.schemas.objects import State
from prefect.exceptions import CancelledRun
from prefect.runtime import flow_run
from prefect.states import Cancelled
from prefect.task_runners import ThreadPoolTaskRunner

from flows.trials import NoModelError, assemble, train
from nmt_core.data.direction import MULTILINGUAL, Direction
from nmt_core.errors import InputError
from nmt_core.files import remove, value_digest
from tasks.agenda import Turn, expected_gain
from tasks.announcements import announce_links, announce_table, say
from tasks.campaign import Campaign
from tasks.challenge import promote_winner
from tasks.contest import routes
from tasks.findings import evaluate_winner
from tasks.lanes import InterruptedJobError
from tasks.leaderboard import leaderboard
from tasks.lineage import Lineage
from tasks.preparation import training_text
from tasks.results import DirectionResult, Findings
from tasks.studies import count, trials
from tasks.sweep_run import SweepRun

_MOST_LANES = 128

current_turn: ContextVar[tuple[SweepRun, Turn]] = ContextVar("current_turn")


@flow(
    name="direction",
    flow_run_name="{sweep} {direction}",
    task_runner=ThreadPoolTaskRunner(max_workers=_MOST_LANES),
    persist_result=False,
)
def direction_flow(sweep: str, direction: str) -> State[Any] | None:
    """Finds the best model for one direction, and puts it through the promotion gate."""
    run, turn = current_turn.get()
    started = time.monotonic()
    own_id = UUID(flow_run.id)
    run.watched.add(own_id)
    try:
        lineage = Lineage(run, run.plan.directions[Direction(*direction.split("-"))])
        campaign = Campaign(lineage, training_text(lineage), started, assists=turn.role == "assist")
        try:
            {"lead": _lead, "assist": _assist, "sample": _sample}[turn.role](campaign, turn)
        except (InputError, NoModelError):
            campaign.record.end("FAILED")
            raise
    except (InterruptedJobError, CancelledRun):
        run.cancelled = True
        return Cancelled()
    finally:
        run.watched.discard(own_id)
    return None


def _assist(campaign: Campaign, turn: Turn) -> None:
    board, direction = campaign.run.board, str(campaign.direction)
    leader_spent = time.time() - board.standing(direction).began
    campaign.timetable.spent_before += leader_spent - campaign.timetable.spent
    train(campaign, on_spent=lambda: board.close_to_help(direction), waits=False)


def _sample(campaign: Campaign, turn: Turn) -> None:
    """Spend a part of the total, and say what more could be expected."""
    study, allows_more = campaign.study, False
    if campaign.trains:
        _get_ready(campaign)
        quota = 0 if turn.is_first and count(study).complete else turn.quota or 0
        allows_more = train(campaign, count(study).ended + quota)
    scores = [trial.values[0] for trial in trials(study, TrialState.COMPLETE)]
    ended = count(study).ended
    board = campaign.run.board
    direction = str(campaign.direction)
    timetable = campaign.timetable
    # Earlier turns took longer than their trials, and only the board knows by how much.
    seconds = timetable.spent + max(0, board.standing(direction).seconds - timetable.spent_before)
    gain = expected_gain(scores, ended) if allows_more else 0
    board.change(direction, stage="sampled", owner=None, quota=0, trials=ended, seconds=seconds, gain=gain)


def _lead(campaign: Campaign, turn: Turn) -> None:
    summary = campaign.prepared.summary
    record = campaign.record
    name = (campaign.config.name, campaign.direction)
    campaign.log_dataset(record)
    record.log({f"{kind}/{key}": n for kind in ("pairs", "dropped") for key, n in getattr(summary, kind).items()})
    record.log_text("corpus-check.json", campaign.prepared.check.model_dump_json(indent=2))
    announce_links({f"{campaign.direction} and its trials": record.link}, *name, "mlflow")

    findings = _findings(campaign, turn)
    if campaign.trains:
        announce_table(
            leaderboard(campaign.study), f"Best trials of {campaign.direction}, on dev", *name, "leaderboard"
        )
    scores = findings.model_dump(include={"dev_bleu", "test_bleu", "dev_chrf", "test_chrf"}, exclude_none=True)
    reason = f"stored as runs:/{findings.run_id}/model"
    result = DirectionResult(
        trials=count(campaign.study), reason=reason, study=campaign.study.study_name, findings=findings, **scores
    )
    record.log(scores)
    if campaign.direction != MULTILINGUAL:
        decision = promote_winner(campaign, findings)
        record.log(tags={"decision": decision.action})
        result.promoted = decision.promoted
        result.reason = decision.reason
        result.version = decision.version
    record.end()
    campaign.run.board.conclude(str(campaign.direction), result)
    remove(campaign.scratch.parent)  # with the checkpoints of studies that this one has superseded


def _findings(campaign: Campaign, turn: Turn) -> Findings:
    """Search, unless this study has already finished under the same terms."""
    config = campaign.config
    study = campaign.study
    others = routes(campaign)
    budget = value_digest(config.budget.flat(), config.total.flat())

    def terms() -> str:
        rivals = [bundle.digest for bundle in others.values()]
        searched = campaign.spaces.assemble.digest, config.search.decodings
        return value_digest(budget, len(trials(study)), searched, config.promotion.limits, rivals)

    if (finished := study.user_attrs.get("finished")) and finished["terms"] == terms():
        findings = Findings.model_validate(finished["findings"])
        if campaign.tracking.record(findings.run_id).has_model():
            say(f"{campaign.direction}: data and settings are unchanged, so there is nothing to train")
            return findings
    if campaign.trains and (study.user_attrs.get("spent") != budget or count(study).ended < len(trials(study))):
        _train_to_the_end(campaign, turn)
        study.set_user_attr("spent", budget)
    findings = evaluate_winner(campaign, assemble(campaign) if campaign.trains else None, lambda: others)
    study.set_user_attr("finished", {"terms": terms(), "findings": findings.model_dump(mode="json")})
    return findings


def _train_to_the_end(campaign: Campaign, turn: Turn) -> None:
    board = campaign.run.board
    direction = str(campaign.direction)
    study = campaign.study
    _get_ready(campaign)
    if turn.quota is None:
        board.change(direction, stage="open", began=time.time() - campaign.timetable.spent)
    most = math.inf if turn.quota is None else max(1, count(study).ended + turn.quota)
    train(campaign, most, lambda: board.close_to_help(direction))
    if not count(study).complete:
        raise NoModelError(study)


def _get_ready(campaign: Campaign) -> None:
    campaign.spaces.train.check(campaign.sizing.defaults)
    with campaign.study.locked(campaign.run.owner):
        if adopted := campaign.adopt_trials():
            say(f"{campaign.direction}: kept {adopted} earlier trials that fit the edited space")
