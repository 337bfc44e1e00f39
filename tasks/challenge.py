"""The last two tasks of a direction: score its best model on unseen text, and put it through the gate."""

from collections.abc import Sequence
from datetime import UTC, datetime
from heapq import nlargest

from prefect import task
from prefect.cache_policies import NO_CACHE

from nmt_core.bundle import Bundle
from nmt_core.data.splits import Row
from nmt_core.evaluation import Evaluation
from nmt_core.metrics import compare, sentence_chrf
from tasks.announcements import announce_decision, say
from tasks.assembly import Assembly, store_winner
from tasks.campaign import DEFAULT_ROLE, Campaign
from tasks.promotion import GATE_FILE, Challenge, promote
from tasks.registry import Decision, Registry
from tasks.results import Difference, Findings
from tasks.studies import best_first
from tasks.tracking import Record

_DIFFERENCES = 10


@task(name="evaluate", task_run_name="evaluate {assembly.campaign.direction}", cache_policy=NO_CACHE)
def evaluate_winner(assembly: Assembly) -> Findings:
    """Only reports: the winner was chosen on dev, and nothing here decides anything."""
    campaign, record = assembly.campaign, store_winner(assembly)
    bundle, has_test = record.bundle(), bool(campaign.prepared.summary.pairs["test"])
    split = "test" if has_test else "gate"
    rows, challenger = campaign.prepared.rows(split), _held_out_evaluation(campaign, record, split)
    assert challenger
    record.log_evaluation(split, challenger)
    on_dev = assembly.winner().user_attrs["result"]
    findings = Findings(
        run_id=record.id,
        ensemble_size=len(bundle.manifest.members),
        dev_bleu=on_dev["dev_bleu"],
        dev_chrf=on_dev["dev_chrf"],
        objective=campaign.config.objective,
        test_chrf=challenger.chrf if has_test else None,
        test_bleu=challenger.bleu if has_test else None,
        compared_on=split,
    )
    other = None
    for trial in best_first(campaign.study):
        if trial.user_attrs.get("role") == DEFAULT_ROLE:
            other = _held_out_evaluation(campaign, campaign.tracking.record(trial.user_attrs["run_id"]), split)
    if other:
        findings.default_bleu, findings.differs_from = other.bleu, "the untuned default"
        findings.tuning_gain = compare(
            challenger.translations, other.translations, rows, campaign.direction.target, objective=findings.objective
        )
        record.log({"gain_over_default": findings.tuning_gain.gain})
    registry = Registry(campaign.tracking)
    if (champion := registry.champion(campaign.direction)) and champion.tags.get("digest") != bundle.digest:
        defender = registry.bundle(champion)
        other = campaign.evaluate([defender], defender.manifest.decode, split)
        findings.differs_from = f"the champion before it, version {champion.version}"
    if other:
        findings.differences = _largest_differences(rows, challenger, other)
    record.end()
    return findings


@task(name="promote", task_run_name="promote {campaign.direction}", cache_policy=NO_CACHE)
def promote_winner(campaign: Campaign, findings: Findings) -> Decision:
    def evaluate(bundle: Bundle, gate: Sequence[Row]) -> Evaluation:
        evaluation = campaign.evaluate([bundle], bundle.manifest.decode, "gate")
        campaign.require_not_cancelled()
        return evaluation

    began, holder = datetime.now(UTC), campaign.tracking.record(findings.run_id)
    campaign.record.log_text(GATE_FILE, campaign.prepared.path("gate").read_text(encoding="utf-8"))
    challenge = Challenge(
        holder.bundle(),
        campaign.prepared.rows("gate"),
        campaign.config.promotion,
        model=holder.model_uri,
        holder=holder,
        gate_run=campaign.record.id,
        sweep=campaign.config.name,
        objective=campaign.config.objective,
    )
    decision = promote(Registry(campaign.tracking), challenge, evaluate)
    is_new = decision.time > began
    announce_decision(decision, campaign.tracking, is_new)
    say(f"{campaign.direction}: {decision.action}{'' if is_new else ' earlier'}: {decision.reason}")
    return decision


def _held_out_evaluation(campaign: Campaign, record: Record, split: str) -> Evaluation | None:
    """Kept with the run, so that it outlives the weights. None if gc freed those first."""
    name = f"{split}.json"
    if not (record.folder / name).exists():
        if not record.has_model():
            return None
        bundle = record.bundle()
        record.log_text(name, campaign.evaluate([bundle], bundle.manifest.decode, split).model_dump_json())
    return Evaluation.model_validate_json((record.folder / name).read_bytes())


def _largest_differences(rows: Sequence[Row], challenger: Evaluation, other: Evaluation) -> list[Difference]:
    differences = (
        Difference(
            source=source,
            reference=reference,
            challenger=new,
            other=old,
            chrf_gain=sentence_chrf(new, reference) - sentence_chrf(old, reference),
        )
        for (source, reference, *_), new, old in zip(rows, challenger.translations, other.translations, strict=True)
        if new != old
    )
    return nlargest(_DIFFERENCES, differences, key=lambda difference: abs(difference.chrf_gain))
