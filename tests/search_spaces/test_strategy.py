import math
import statistics

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState, create_trial
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from search_spaces.config import Search
from search_spaces.pruning import MarginPruner
from search_spaces.space import SHIPPED, Spaces, plain_defaults
from search_spaces.strategy import pruner_for, samplers_for
from search_spaces.surrogate import Belief, normal_scores
from search_spaces.transfer import Past, TransferSampler

SPACE = Spaces.load("default", {}).train


def quality(settings, best_rate=8e-3):
    """At most 2: an LSTM with additive attention, at the right learning rate."""
    chosen = (settings["model.architecture"] == "lstm") + (settings.get("model.attention") == "additive")
    return chosen - abs(math.log(settings.get("train.learning_rate", 1) / best_rate))


def optimise(sampler, trials, objective=quality, space=SPACE):
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for _ in range(trials):
        study.tell(trial := study.ask(), objective(space.sample(trial, plain_defaults)))
    return study


def past(seed, sign=1):
    return Past(optimise(optuna.samplers.RandomSampler(seed), 30, lambda one: sign * quality(one, 7e-3)).trials, 1)


def test_a_belief_is_a_gaussian_process_as_scikit_learn_has_it():
    random = np.random.default_rng(0)
    seen, values, asked = random.random((20, 4)), random.random(20), random.random((5, 4))
    singles = [Matern(np.where(np.arange(4) == feature, 0.4, 1e9), nu=2.5) for feature in range(4)]
    covariance = 2 * (0.75 / 4 * sum(singles[1:], singles[0]) + 0.25 * Matern(1, nu=2.5))
    theirs = GaussianProcessRegressor(covariance, alpha=0.1, optimizer=None).fit(seen, normal_scores(values))
    np.testing.assert_allclose(Belief(seen, values)(asked), theirs.predict(asked), atol=1e-6)


@pytest.mark.parametrize("name", SHIPPED)
def test_it_proposes_exactly_the_active_params_and_only_valid_values(name):
    space = Spaces.load(name, {}).train
    sampler = TransferSampler(space.encoding(), [past(0)])
    sampler.sample_independent = None  # Optuna would fall back on it for a missing or invalid value
    for trial in optimise(sampler, 8, space=space).trials:
        assert space.encoding().params(space.encoding().points([trial.params])[0]) == pytest.approx(trial.params)


def best_after(trials, pasts):
    return statistics.mean(
        optimise(TransferSampler(SPACE.encoding(), pasts(seed), seed), trials).best_value for seed in range(4)
    )


def test_other_directions_give_a_head_start():
    assert best_after(4, lambda seed: [past(seed), past(10 + seed)]) > best_after(4, lambda seed: []) + 0.3


def test_it_finds_the_best_alone_and_in_spite_of_a_misleading_past():
    assert best_after(30, lambda seed: []) > 1.8
    assert best_after(30, lambda seed: [past(seed, sign=-1)]) > 1.8


def test_parallel_workers_get_different_points_and_a_small_space_is_covered_without_repeats():
    space = Spaces.load(
        {"model.attention": ["multihead", "ssru", "average"], "model.decoder_layers": {"low": 1, "high": 2}}, {}
    ).train
    study = optuna.create_study(direction="maximize", sampler=TransferSampler(space.encoding()))
    for _ in range(2):
        running = [study.ask() for _ in range(3)]
        for trial, settings in [(trial, space.sample(trial, plain_defaults)) for trial in running]:
            study.tell(trial, settings["model.decoder_layers"])
    assert len({str(sorted(trial.params.items())) for trial in study.trials}) == 6


def test_it_learns_to_avoid_trials_that_fail_and_heeds_enqueued_params():
    study = optuna.create_study(direction="maximize", sampler=TransferSampler(SPACE.encoding()))
    for _ in range(25):
        settings = SPACE.sample(trial := study.ask(), plain_defaults)
        study.tell(
            trial,
            *((None, TrialState.FAIL) if settings["model.architecture"] == "transformer" else (quality(settings),)),
        )
    assert sum(trial.state == TrialState.FAIL for trial in study.trials[10:]) <= 3
    study.enqueue_trial({"model.architecture": "transformer"})
    study.sampler.sample_independent = None
    assert SPACE.sample(study.ask(), plain_defaults)["model.attention"] in ("multihead", "ssru", "average")


@pytest.mark.parametrize(("sampler", "pruner"), [("tpe", "median"), ("gp", "halving"), ("random", "none")])
def test_optunas_own_can_be_chosen(sampler, pruner):
    search = Search(sampler=sampler, pruner=pruner)
    chosen = optimise(samplers_for(search, SPACE, [], 0)(0), 2).sampler, pruner_for(search)
    assert all(type(one).__module__.startswith("optuna.") for one in chosen)


@pytest.mark.parametrize(
    ("curve", "kind", "pruned"),
    [
        ({12: 0}, "a", False),
        ({25: 7}, "a", False),
        ({25: 5}, "a", True),
        ({25: 1, 50: 17}, "a", True),
        ({25: 1, 50: 19}, "a", False),
        ({50: 1}, "b", False),
    ],
    ids=["too early", "behind early", "hopeless", "far behind", "a slow starter", "not comparable"],
)
def test_the_pruner_stops_only_trials_that_are_far_behind(curve, kind, pruned):
    study = optuna.create_study(direction="maximize")
    kinds = {"kind": optuna.distributions.CategoricalDistribution("ab")}
    pace = {12: 5, 25: 10, 50: 20, 100: 30}
    study.add_trial(create_trial(value=30, params={"kind": "a"}, distributions=kinds, intermediate_values=pace))
    trial = create_trial(value=0, params={"kind": kind}, distributions=kinds, intermediate_values=curve)
    assert MarginPruner(within=["kind"]).prune(study, trial) == pruned


def test_with_no_past_the_first_draws_leave_an_architecture_that_lost():
    architectures = []
    for seed in range(20):
        study = optuna.create_study(direction="maximize", sampler=TransferSampler(SPACE.encoding(), [], seed))
        for architecture in ("transformer", "lstm"):
            study.enqueue_trial({"model.architecture": architecture})
            study.tell(trial := study.ask(), SPACE.sample(trial, plain_defaults)["model.architecture"] == "transformer")
        architectures.append(SPACE.sample(study.ask(), plain_defaults)["model.architecture"])
    assert architectures.count("transformer") >= 18
