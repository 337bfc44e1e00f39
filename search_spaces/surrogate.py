"""A Gaussian process over one study's scores, with other studies' results as features of its mean.

score(x) = c + sum over studies of b[s] * m[s](x) + g(x) + noise, where m[s] is what study s believes. The weights b
start at how alike the corpora are, and are learned with everything else, so a misleading study loses its say.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import ndtr, ndtri

from search_spaces.encoding import Points

_PAST_VARIANCE = 2
_PAST_NOISE = 0.1
_NOISE = 0.05
_LEVEL_VARIANCE = 4
_WEIGHT_VARIANCES = (0.25, 1.0)
_OWN_VARIANCES = (0.5, 2.0, 6.0)
_JOINT_SHARE = 0.25
_SINGLE_LENGTH_SCALE = 0.4


def normal_scores(values: Sequence[float]) -> Points:
    """By rank, so that neither a corpus's level of BLEU nor a failed trial's distance matters."""
    ordered = np.sort(values)
    return ndtri((ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / (2 * len(values)))


def _matern(distances: Points) -> Points:
    scaled = distances * np.sqrt(5)
    return (1 + scaled + scaled**2 / 3) * np.exp(-scaled)


def kernel(first: Points, second: Points) -> Points:
    """Mostly the mean of a Matérn 5/2 kernel for each feature, and for the rest one over all features.

    The first learns what a param does whatever the others are. The second alone loses to random search in a
    space of the default's size.
    """
    single, squares = np.zeros((2, len(first), len(second)))
    for one, other in zip(first.T, second.T, strict=True):
        values, places = np.unique(one, return_inverse=True)  # most features take only a few
        gaps = np.abs(values[:, None] - other)
        single += _matern(gaps / _SINGLE_LENGTH_SCALE)[places]
        squares += (gaps**2)[places]
    return (1 - _JOINT_SHARE) * single / first.shape[1] + _JOINT_SHARE * _matern(np.sqrt(squares))


class Belief:
    """What one past study says of any point."""

    def __init__(self, features: Points, values: Sequence[float]) -> None:
        covariance = _PAST_VARIANCE * kernel(features, features) + _PAST_NOISE * np.eye(len(features))
        self._features = features
        self._weights = _PAST_VARIANCE * np.linalg.solve(covariance, normal_scores(values))

    def __call__(self, features: Points) -> Points:
        return kernel(features, self._features) @ self._weights


class _Fit(NamedTuple):
    evidence: float
    mean: Points
    deviation: Points


def expected_improvements(
    beliefs: Sequence[Belief], likeness: Points, seen: Points, scores: Points, running: Points, candidates: Points
) -> Points:
    """Of each candidate over the best of `scores`, averaged over a few priors by how well each explains them.

    `likeness` sums to 1 over the `beliefs`. A `running` point is taken to score what is expected of it.
    """
    known = len(seen) + len(running)
    everything = np.vstack([seen, running, candidates])
    opinions = np.array([belief(everything) for belief in beliefs]).reshape(len(beliefs), len(everything)).T
    prior = opinions @ likeness
    spread = opinions * np.sqrt(likeness + 0.1 / max(1, len(beliefs)))
    by_weights, by_nearness = spread @ spread[:known].T, kernel(everything, everything[:known])
    residuals, own = scores - prior[: len(seen)], slice(len(seen))

    def fit(own_variance: float, weight_variance: float) -> _Fit:
        cross = _LEVEL_VARIANCE + weight_variance * by_weights + own_variance * by_nearness
        covariance = cross[:known] + _NOISE * np.eye(known)
        factor = cho_factor(covariance[own, own], check_finite=False)
        weights = cho_solve(factor, residuals, check_finite=False)
        explained = (cross @ np.linalg.inv(covariance) * cross).sum(1)
        left = _LEVEL_VARIANCE + weight_variance * (spread**2).sum(1) + own_variance - explained
        evidence = -residuals @ weights / 2 - np.log(np.diag(factor[0])).sum()
        return _Fit(evidence, prior + cross[:, own] @ weights, np.sqrt(np.maximum(left, 1e-9)))

    fits = [fit(*variances) for variances in product(_OWN_VARIANCES, _WEIGHT_VARIANCES)]
    chances = np.exp(np.array([one.evidence for one in fits]) - max(one.evidence for one in fits))
    total = np.zeros(len(candidates))
    for chance, (_, mean, deviation) in zip(chances / chances.sum(), fits, strict=True):
        z = (mean[known:] - mean[:known].max()) / deviation[known:]
        total += chance * deviation[known:] * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
    return total
