from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tasks.agenda import Standing, expected_gain, next_turn
from tasks.config import Total


def simulate(standings, total, lanes, machines, score, seconds=1.0, seed=0):
    """Machines take turns and end them in a random order. Returns every trial's direction, and the order of leads."""
    random, scores, busy, log, led = np.random.default_rng(seed), {name: [] for name in standings}, [], [], []
    while len(led) < len(standings):
        while len(busy) < machines and (found := next_turn(standings, total, lanes)):
            busy.append(found)
            standings[found[0]].owner, standings[found[0]].quota = "someone", found[1].quota or 0
        name, turn = busy.pop(random.integers(len(busy)))
        scores[name] += [score(name, random) for _ in range(turn.quota or 0)]
        log += [name] * (turn.quota or 0)
        led += [name] * (turn.role == "lead")
        own, trials = standings[name], len(scores[name])
        own.owner, own.quota, own.trials, own.seconds = None, 0, trials, trials * seconds
        own.stage, own.gain = "done" if turn.role == "lead" else "sampled", expected_gain(scores[name], trials)
    return log, led


@given(st.lists(st.integers(1, 3), min_size=1, max_size=9), st.integers(0, 60), st.integers(1, 8), st.integers(1, 4))
def test_a_total_is_spent_exactly_and_every_direction_gets_a_model_in_its_wave(waves, spare, lanes, machines):
    standings = {str(number): Standing(wave=wave) for number, wave in enumerate(waves)}
    log, led = simulate(standings, Total(trials=len(waves) + spare), lanes, machines, lambda _, random: random.random())
    assert len(log) == len(waves) + spare
    assert set(log) == set(standings)
    assert [waves[int(name)] for name in led] == sorted(waves)


def test_trials_go_where_scores_still_differ_and_where_the_priority_is():
    spreads = {"settled": 0.01, "open": 10, "urgent": 0.01}
    standings = {name: Standing(priority=20 if name == "urgent" else 1) for name in spreads}
    counts = Counter(
        simulate(standings, Total(trials=120), 2, 1, lambda name, random: random.normal(30, spreads[name]))[0]
    )
    assert counts["urgent"] > 2 * counts["settled"] < counts["open"]


def test_a_total_in_hours_is_mostly_used_and_never_passed():
    standings = {name: Standing() for name in "abcde"}
    log, _ = simulate(standings, Total(hours=1), 2, 1, lambda _, random: random.random(), seconds=20)
    assert 0.8 * 3600 < 20 * len(log) < 0.95 * 3600


def test_the_expected_gain_is_that_of_one_more_draw_from_an_exponential_tail():
    draws = np.random.default_rng(0).exponential(2, (4000, 21))
    actual = np.maximum(draws[:, -1] - draws[:, :-1].max(1), 0).mean()
    assert np.mean([expected_gain(list(row[:-1]), 20) for row in draws]) == pytest.approx(actual, rel=0.3)


def test_a_free_machine_leads_a_new_direction_before_it_helps_with_an_open_one():
    standings = {
        "a": Standing(stage="open", owner="x"),
        "b": Standing(),
        "c": Standing(priority=2),
        "d": Standing(wave=3),
    }
    order = []
    while (found := next_turn(standings, Total(), 1))[1].role == "lead":
        order.append(found[0])
        standings[found[0]].owner = "y"
    assert (order, found[0]) == (["c", "b"], "a")
