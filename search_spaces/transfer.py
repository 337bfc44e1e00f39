"""An Optuna sampler that learns from other directions and earlier sweeps."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest
from typing import Any, NamedTuple

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from search_spaces.encoding import Encoding, Params, Points
from search_spaces.surrogate import Belief, expected_improvements, normal_scores

_RANDOM_STARTS = 3  # with no past to start from
_NEAR_SHARE = 0.25
_FEWEST_TRIALS = 3  # that a past study needs to say anything
_MOST_PASTS = 20
_MOST_TRIALS = 100  # of one study in a model, so that the 5,000th trial is sampled as fast as the 100th
_CANDIDATES = 1000
_BEST_PERTURBED = 5
_SIZE_TOLERANCE = 0.5  # in powers of ten
_ENDED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)


class Past(NamedTuple):
    trials: Sequence[FrozenTrial]
    """Of a study that maximised."""
    likeness: float


def likeness(pairs: int, other_pairs: int) -> float:
    """How much two corpora are expected to agree, by their sizes."""
    return float(np.exp(-0.5 * (np.log10(pairs / other_pairs) / _SIZE_TOLERANCE) ** 2)) + 1e-3


def _observations(trials: Sequence[FrozenTrial], sign: int = 1) -> tuple[list[Params], list[float]]:
    """A pruned or failed trial ranks under every finished one. Of many, the best and the latest are taken."""
    ended = [trial for trial in trials if trial.state in _ENDED and trial.params]

    def value(trial: FrozenTrial) -> float:
        return sign * trial.values[0] if trial.state == TrialState.COMPLETE else -np.inf

    if len(ended) > _MOST_TRIALS:
        ended = [*nlargest(_MOST_TRIALS // 2, ended[: -_MOST_TRIALS // 2], key=value), *ended[-_MOST_TRIALS // 2 :]]
    return [trial.params for trial in ended], [*map(value, ended)]


class TransferSampler(BaseSampler):
    """Takes the point of greatest expected improvement under `surrogate`'s model, or at first the pasts' favourite.

    Each trial's draw depends on `seed` and its number, so a reopened study or a parallel worker repeats none.
    """

    def __init__(self, encoding: Encoding, pasts: Iterable[Past] = (), seed: int = 0) -> None:
        """Only the first few useful `pasts` are read, so the most alike should come first."""
        self._encoding = encoding
        self._seed = seed
        self._random = RandomSampler(seed)
        self._proposals: dict[int, dict[str, Any]] = {}
        self._beliefs = list[Belief]()
        weights = list[float]()
        self._favourites = [encoding.points([])]
        for past in pasts:
            params, values = _observations(past.trials)
            points = encoding.points(params)
            if len({*values}) >= _FEWEST_TRIALS and not np.isnan(points).all():
                self._beliefs.append(Belief(encoding.features(points), values))
                self._favourites.append(points[[np.argmax(values)]])
                weights.append(past.likeness)
            if len(self._beliefs) == _MOST_PASTS:
                break
        self._likeness = np.array(weights) / (sum(weights) or 1)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._encoding.distributions

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        encoding, random = self._encoding, np.random.default_rng([self._seed, trial.number])
        trials = study.get_trials(deepcopy=False)
        params, values = _observations(trials, 1 if study.direction == StudyDirection.MAXIMIZE else -1)
        seen = encoding.points(params)
        running = encoding.points([*self._unanswered(trials, trial.number)][-_MOST_TRIALS:])
        best = np.vstack([seen[np.argsort(values)[-_BEST_PERTURBED:]], *self._favourites])
        points = self._candidates(best, np.vstack([seen, running]), trial.system_attrs.get("fixed_params", {}), random)
        features = encoding.features(points)
        if not self._beliefs and len(values) < _RANDOM_STARTS:
            merits = random.random(len(points))
            if np.isfinite(values).any():  # a budget may end here, so these stay near the best so far
                distances = np.linalg.norm(features - encoding.features(seen[[np.argmax(values)]]), axis=1)
                merits *= distances <= np.quantile(distances, _NEAR_SHARE)
        elif not values:
            merits = np.array([belief(features) for belief in self._beliefs]).T @ self._likeness
            for other in encoding.features(running):  # workers that start together spread out
                merits -= np.exp(-((features - other) ** 2).sum(1))
        else:
            scores = normal_scores(values)
            seen, running = map(encoding.features, (seen, running))
            merits = expected_improvements(self._beliefs, self._likeness, seen, scores, running, features)
        self._proposals[trial.number] = encoding.params(points[merits.argmax()])
        return self._proposals[trial.number]

    def _unanswered(self, trials: Sequence[FrozenTrial], asking: int) -> Iterator[Params]:
        """Points that were asked for and have no result: running ones, and any that a trial did not take."""
        for trial in trials:
            proposal = self._proposals.get(trial.number)
            if proposal and proposal != trial.params and trial.number != asking:
                yield proposal
            elif trial.state == TrialState.RUNNING and trial.params:
                yield trial.params

    def _candidates(self, best: Points, tried: Points, fixed: Params, random: np.random.Generator) -> Points:
        """Valid points, anywhere and near the `best`. None was tried, unless all were."""
        uniform = random.random((_CANDIDATES, best.shape[1]))
        if len(best):
            near = best[random.integers(len(best), size=_CANDIDATES // 2)] + random.normal(0, 0.08, uniform[::2].shape)
            keeps = (random.random(near.shape) > 1.5 / near.shape[1]) & ~np.isnan(near)
            uniform[::2] = np.where(keeps, near.clip(0, 1), uniform[::2])
        points = self._encoding.valid(uniform, fixed)
        mixer = random.random(best.shape[1])  # a point's key
        keys, firsts = np.unique((np.nan_to_num(points, nan=-1) @ mixer).round(9), return_index=True)
        untried = ~np.isin(keys, (np.nan_to_num(tried, nan=-1) @ mixer).round(9))
        return points[firsts[untried] if untried.any() else firsts]
