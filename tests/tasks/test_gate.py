import numpy as np
import pytest

from nmt_core.metrics import Comparison, compare
from tasks.config import Promotion
from tasks.decisions import Evidence
from tasks.gate import judge

FELL = {"old": {"challenger": 30, "champion": 31}}


def evidence(gain=None, p_value=0.01, low=0.5, **changes):
    usual = {
        "sentences": 500,
        "challenger_bleu": 30,
        "challenger_chrf": 50,
        "copy_bleu": 2,
        "latency_ms": 20,
        "megabytes": 5,
    }
    if gain is not None:
        usual |= {"champion_bleu": 30 - gain, "comparison": Comparison(gain=gain, p_value=p_value, interval=(low, 9))}
    return Evidence(bleu_signature="", **usual | changes)


@pytest.mark.parametrize(
    ("facts", "policy", "wins", "why"),
    [
        (evidence(), {}, True, "first champion"),
        (evidence(copy_bleu=30), {}, False, "copying the source"),
        (evidence(), {"min_bleu": 31}, False, "under the floor"),
        (evidence(), {"max_latency_ms": 19}, False, "max_latency_ms"),
        (evidence(gain=5), {"max_megabytes": 4}, False, "max_megabytes"),
        (evidence(gain=1), {"max_megabytes": 5, "max_latency_ms": 20}, True, "significant gain"),
        (evidence(wrong_language=0.2), {}, False, "20% of its translations are in the wrong language"),
        (evidence(gain=5, tests=FELL), {"guards": ["old"]}, False, "the guard old fell from 31.00 to 30.00"),
        (evidence(gain=5, tests=FELL), {"guards": ["old"], "guard_tolerance": 1}, True, "significant gain"),
        (evidence(gain=5, tests=FELL), {}, True, "significant gain"),
        (evidence(gain=-3), {}, False, "no gain"),
        (evidence(gain=1), {"min_gain": 1.5}, False, "under the minimum"),
        (evidence(gain=1, p_value=0.07), {}, False, "not significant"),
        (evidence(gain=1, p_value=0.07), {"significance": 0.1}, True, "significant gain"),
        (evidence(gain=1, low=-0.1), {}, False, "not significant"),
        (evidence(gain=9, sentences=3), {}, False, "cannot show significance"),
        (evidence(objective="chrf", copy_chrf=51), {}, False, "50.00 chrF is no better than copying"),
        (
            evidence(gain=1, objective="chrf", champion_chrf=49),
            {},
            True,
            "50.00 chrF on the gate against the champion's 49",
        ),
    ],
)
def test_the_policy(facts, policy, wins, why):
    verdict, reason = judge(facts, Promotion(**policy))
    assert verdict == wins
    assert why in reason


def promotion_rate(challenger_errors, contests):
    """Two systems spoil the references independently, the champion a quarter of the words."""
    random, promoted = np.random.default_rng(0), 0
    for _ in range(contests):
        words = random.integers(500, size=(60, 8))
        references, champion, challenger = (
            [" ".join(map(str, row)) for row in np.where(random.random(words.shape) < errors, 999, words)]
            for errors in (0, 0.25, challenger_errors)
        )
        comparison = compare(challenger, champion, [("", line) for line in references], "en")
        promoted += judge(evidence(champion_bleu=0, comparison=comparison), Promotion())[0]
    return promoted / contests


def test_equally_good_challengers_are_promoted_at_no_more_than_the_stated_rate():
    assert promotion_rate(0.25, contests=200) <= Promotion().significance


def test_clearly_better_challengers_are_promoted():
    assert promotion_rate(0.1, contests=20) >= 0.9
