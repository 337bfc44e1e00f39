"""The task that scores a direction's best model on unseen text, beside the default, the champion and a baseline."""

from collections.abc import Callable, Sequence
from heapq import nlargest

from prefect import task
from prefect.cache_policies import NO_CACHE

from nmt_core.bundle import Bundle
from nmt_core.data.direction import MULTILINGUAL
from nmt_core.data.splits import Row
from nmt_core.evaluation import Evaluation
from nmt_core.files import file_digest
from nmt_core.metrics import compare, sentence_chrf
from tasks.assembly import Assembly
from tasks.beginnings import DEFAULT_ROLE
from tasks.campaign import Campaign
from tasks.contest import hold_contest
from tasks.results import Difference, Findings
from tasks.studies import best_first
from tasks.tracking import Record
from tasks.training import BY_DIRECTION

_DIFFERENCES = 10


@task(name="evaluate", task_run_name="evaluate {campaign.direction}", cache_policy=NO_CACHE)
def evaluate_winner(campaign: Campaign, assembly: Assembly | None, others: Callable[[], dict[str, Bundle]]) -> Findings:
    """The winner is chosen on dev. What it scores on other sets is only reported."""
    record, winner, results = hold_contest(campaign, assembly, others())
    bundle = record.bundle()
    on_dev = results[winner]
    objective = campaign.config.objective
    findings = Findings(
        run_id=record.id,
        winner=winner,
        candidates={name: result[f"dev_{objective}"] for name, result in results.items()},
        ensemble_size=len(bundle.direct[0].manifest.members),
        dev_bleu=on_dev["dev_bleu"],
        dev_chrf=on_dev["dev_chrf"],
        test_bleu=None,
        objective=objective,
        compared_on="dev",
    )
    if campaign.direction == MULTILINGUAL:
        by_direction = {key.removeprefix(BY_DIRECTION): score for key, score in on_dev.items() if BY_DIRECTION in key}
        findings.winner, findings.candidates = "multilingual", by_direction
    else:
        _score_on_unseen_text(campaign, record, findings)
    record.end()
    return findings


def _score_on_unseen_text(campaign: Campaign, record: Record, findings: Findings) -> None:
    prepared, bundle = campaign.prepared, record.bundle()
    split = findings.compared_on = "test" if prepared.summary.pairs["test"] else "gate"
    rows = prepared.rows(split)
    challenger = _held_out_evaluation(campaign, record, split)
    assert challenger
    record.log_evaluation(split, challenger)
    findings.wrong_language = challenger.wrong_language
    if split == "test":
        findings.test_bleu, findings.test_chrf = challenger.bleu, challenger.chrf
    for name in prepared.further_tests:
        findings.tests[name] = campaign.evaluate_on(bundle, prepared.rows(f"test.{name}")).bleu
    record.log({f"test_bleu/{name}": bleu for name, bleu in findings.tests.items()})
    _compare_with_baseline(campaign, record, findings, challenger)

    other = None
    for trial in best_first(campaign.study):
        if trial.user_attrs.get("role") == DEFAULT_ROLE:
            other = _held_out_evaluation(
                campaign, campaign.tracking.record(trial.user_attrs["result"]["run_id"]), split
            )
    if other:
        findings.default_bleu, findings.differs_from = other.bleu, "the untuned default"
        findings.tuning_gain = compare(
            challenger.translations, other.translations, rows, campaign.direction.target, objective=findings.objective
        )
        record.log({"gain_over_default": findings.tuning_gain.gain})
    champion = campaign.tracking.catalogue.champion(campaign.direction)
    if champion and champion.tags.get("digest") != bundle.digest:
        other = campaign.evaluate_on(campaign.tracking.catalogue.bundle(champion.uri), rows)
        findings.differs_from = f"the champion before it, version {champion.version}"
    if other:
        findings.differences = _largest_differences(rows, challenger, other)


def _compare_with_baseline(campaign: Campaign, record: Record, findings: Findings, challenger: Evaluation) -> None:
    """A phrase-based challenger becomes the baseline of every sweep that is scored on the same sentences."""
    tracking, split = campaign.tracking, findings.compared_on
    tag = {"baseline_on": file_digest(campaign.prepared.path(split))}
    if record.bundle().config.model.family == "phrase":
        return record.log({"baseline_bleu": challenger.bleu}, tags=tag)
    runs = tracking.runs([experiment.experiment_id for experiment in tracking.experiments()], None, **tag)
    if bleu := max((run.data.metrics["baseline_bleu"] for run in runs), default=0):
        findings.baseline_bleu, findings.gain_over_baseline = bleu, challenger.bleu / bleu - 1
    return None


def _held_out_evaluation(campaign: Campaign, record: Record, split: str) -> Evaluation | None:
    """Kept with the run, so that it outlives the weights. None if gc freed those first."""
    if (stored := record.artifacts.fetch(f"{split}.json")).exists():
        return Evaluation.model_validate_json(stored.read_bytes())
    if not record.has_model():
        return None
    evaluation = campaign.evaluate_on(record.bundle(), campaign.prepared.rows(split))
    record.log_text(stored.name, evaluation.model_dump_json())
    return evaluation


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
