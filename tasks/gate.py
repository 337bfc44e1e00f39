"""The rule that decides whether a challenger becomes the champion."""

from collections.abc import Sequence

from nmt_core.config import Objective
from nmt_core.data.splits import Row
from nmt_core.evaluation import Evaluation
from nmt_core.metrics import NAMES, compare, score
from tasks.config import Promotion
from tasks.decisions import Evidence

FEWEST_SENTENCES = 10  # resampling fewer says nothing about chance


def gather_evidence(
    gate: Sequence[Row],
    language: str,
    challenger: Evaluation,
    megabytes: float,
    champion: Evaluation | None,
    policy: Promotion,
    objective: Objective = "bleu",
) -> Evidence:
    copied = score([row[0] for row in gate], gate, language)
    evidence = Evidence(
        sentences=len(gate),
        challenger_bleu=challenger.bleu,
        challenger_chrf=challenger.chrf,
        copy_bleu=copied.bleu,
        copy_chrf=copied.chrf,
        objective=objective,
        latency_ms=challenger.latency_ms,
        megabytes=megabytes,
        wrong_language=challenger.wrong_language,
        bleu_signature=challenger.bleu_signature,
    )
    if champion:
        evidence.champion_bleu, evidence.champion_chrf = champion.bleu, champion.chrf
        evidence.comparison = compare(
            challenger.translations, champion.translations, gate, language, policy.significance, objective
        )
    return evidence


def judge(evidence: Evidence, policy: Promotion) -> tuple[bool, str]:
    """Whether to promote, and why."""
    bleu, comparison = evidence.challenger_bleu, evidence.comparison
    scored = f"{evidence.score('challenger'):.2f} {NAMES[evidence.objective]}"
    for limit, excess in policy.excess(evidence.latency_ms, evidence.megabytes).items():
        if excess > 0:
            return (False, f"{limit} is {getattr(evidence, limit):.1f}, over promotion.max_{limit} by {excess:.1f}")
    if (share := evidence.wrong_language or 0) > policy.max_wrong_language:
        return False, f"{share:.0%} of its translations are in the wrong language, over promotion.max_wrong_language"
    for name in policy.guards:
        new, old = evidence.tests[name].challenger, evidence.tests[name].champion
        if old is not None and old - new > policy.guard_tolerance:
            return False, f"the guard {name} fell from {old:.2f} to {new:.2f} {NAMES[evidence.objective]}"
    if comparison is None:
        if evidence.score("challenger") <= evidence.score("copy"):
            return False, f"{scored} is no better than copying the source ({evidence.score('copy'):.2f})"
        if bleu < policy.min_bleu:
            return False, f"{bleu:.2f} BLEU on the gate is under the floor of {policy.min_bleu:g}"
        return True, f"first champion, with {scored} on the gate"

    result = f"{scored} on the gate against the champion's {evidence.score('champion'):.2f}"
    low, high = comparison.interval
    test = f"p = {comparison.p_value:.3f}, gain {low:+.2f} to {high:+.2f}"
    if comparison.gain <= 0:
        return False, f"{result}: no gain"
    if comparison.gain < policy.min_gain:
        return False, f"{result}: the gain is under the minimum of {policy.min_gain:g}"
    if evidence.sentences < FEWEST_SENTENCES:
        return False, f"{result}: a gate of under {FEWEST_SENTENCES} sentences cannot show significance"
    # sacreBLEU's p-value alone passes slightly more equal models than its level says.
    if comparison.p_value >= policy.significance or low <= 0:
        return False, f"{result}: not significant at {policy.significance:g} ({test})"
    return True, f"{result}: a significant gain ({test})"
