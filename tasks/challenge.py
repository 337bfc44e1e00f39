"""The last task of a direction: its best model goes through the gate."""

from collections.abc import Sequence
from datetime import UTC, datetime

from prefect import task
from prefect.cache_policies import NO_CACHE

from nmt_core.bundle import Bundle
from nmt_core.data.splits import Row
from nmt_core.evaluation import Evaluation
from tasks.announcements import announce_decision, say
from tasks.campaign import Campaign
from tasks.decisions import Decision
from tasks.promotion import Challenge, promote, store_sets
from tasks.registry import Registry
from tasks.results import Findings


@task(name="promote", task_run_name="promote {campaign.direction}", cache_policy=NO_CACHE)
def promote_winner(campaign: Campaign, findings: Findings) -> Decision:
    def evaluate(bundle: Bundle, rows: Sequence[Row]) -> Evaluation:
        evaluation = campaign.evaluate_on(bundle, rows)
        campaign.run.require_not_cancelled()
        return evaluation

    began = datetime.now(UTC)
    holder = campaign.tracking.record(findings.run_id)
    prepared = campaign.prepared
    challenge = Challenge(
        holder.bundle(),
        prepared.rows("gate"),
        campaign.config.promotion,
        model=holder.model_uri,
        holder=holder,
        gate_run=campaign.record.id,
        sweep=campaign.config.name,
        objective=campaign.config.objective,
        tests={name: prepared.rows(f"test.{name}") for name in prepared.further_tests},
    )
    store_sets(campaign.record, challenge.gate, challenge.tests)
    decision = promote(Registry(campaign.tracking), challenge, evaluate)
    is_new = decision.time > began
    announce_decision(decision, campaign.tracking, is_new)
    say(f"{campaign.direction}: {decision.action}{'' if is_new else ' earlier'}: {decision.reason}")
    return decision
