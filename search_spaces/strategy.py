"""The samplers and pruners that a sweep can name."""

import warnings
from collections.abc import Callable, Iterable

from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner, MedianPruner, NopPruner, SuccessiveHalvingPruner
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler

from search_spaces.config import Search
from search_spaces.pruning import MarginPruner
from search_spaces.space import Space
from search_spaces.transfer import Past, TransferSampler

_RANDOM_TRIALS = 4  # Optuna's 10 would be a small budget's whole sweep

Samplers = Callable[[int], BaseSampler]
"""The sampler for a trial, given a seed of the trial's own."""


def tpe(seed: int) -> BaseSampler:
    """It models each architecture's params together."""
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        return TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, group=True)


def _gp(seed: int) -> BaseSampler:
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        return GPSampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)


def samplers_for(search: Search, space: Space, pasts: Iterable[Past], seed: int) -> Samplers:
    """`pasts` come the most alike first, and are read only if they are used."""
    if search.sampler == "transfer":
        shared = TransferSampler(space.encoding(), pasts, seed)
        return lambda seed: shared
    others: dict[str, Samplers] = {"tpe": tpe, "gp": _gp, "random": RandomSampler}
    return others[search.sampler]


def pruner_for(search: Search) -> BasePruner:
    pruners = {"margin": MarginPruner, "median": MedianPruner, "halving": SuccessiveHalvingPruner, "none": NopPruner}
    return pruners[search.pruner]()
