"""The shipped sampler and pruner beside Optuna's defaults, on Zhang and Duh's tables of real training runs.

One corpus is held out, and the others give a 30-trial TPE sweep each as history. Every proposal moves to the
nearest untried row. A run succeeds when a finished trial is within 0.5 BLEU of the table's best.
"""

import argparse
import csv
import os
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.pruners import BasePruner, MedianPruner
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial
from threadpoolctl import threadpool_limits

from benchmarks.harness import Figures
from search_spaces.encoding import Encoding
from search_spaces.pruning import MarginPruner
from search_spaces.transfer import Past, TransferSampler, likeness

_CLOSE_ENOUGH = 0.5
_HISTORY_TRIALS, _FEWEST_TRIALS, _MOST_TRIALS = 30, 3, 200
_FLOORED = "checkpoints_of_three_trials_or_more"
_VOCABULARY = "bpe_symbols"


class Table:
    """Its params are the columns between `id` and `dev_bleu`. A number is given by its rank in the grid."""

    def __init__(self, path: Path, pairs: int | None) -> None:
        with path.open() as file:
            rows = list(csv.DictReader(file))
        self.name, self.pairs, columns = path.stem, pairs, list(rows[0])
        self.distributions: dict[str, BaseDistribution] = {}
        self.params: list[dict[str, Any]] = [{} for _ in rows]
        for name in columns[1 : columns.index("dev_bleu")]:
            is_number = rows[0][name][0].isdigit()
            levels = sorted({row[name] for row in rows}, key=float if is_number else str)
            self.distributions[name] = (
                IntDistribution(0, len(levels) - 1) if is_number else CategoricalDistribution(levels)
            )
            for params, row in zip(self.params, rows, strict=True):
                params[name] = levels.index(row[name]) if is_number else row[name]
        self.encoding = Encoding(self.distributions)
        self.points = self.encoding.points(self.params)
        self.bleu = np.array([float(row["dev_bleu"]) for row in rows])
        self.curves = [
            [*map(float, row["bleu_curve"].split())]
            if "bleu_curve" in row
            else [1 / float(one) for one in row["ppl_curve"].split()]
            for row in rows
        ]
        """Greater is better."""


class OnTable(BaseSampler):
    """Moves another sampler's proposals to the nearest of the `untried` rows."""

    def __init__(self, inner: BaseSampler, table: Table, untried: np.ndarray, seed: int) -> None:
        self._inner = inner
        self._table = table
        self.untried = untried
        self._random = np.random.default_rng(seed)

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._table.distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        inner, table = self._inner, self._table
        proposal = inner.sample_relative(study, trial, inner.infer_relative_search_space(study, trial))
        for name in [name for name in search_space if name not in proposal]:
            proposal[name] = inner.sample_independent(study, trial, name, search_space[name])
        distances = ((table.points - table.encoding.points([proposal])) ** 2).sum(1) + 1e-9 * self._random.random(
            len(table.points)
        )
        self.row = int(np.where(self.untried, distances, np.inf).argmin())
        self.untried[self.row] = False
        return table.params[self.row]

    def sample_independent(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError


class Outcome(NamedTuple):
    cost: int
    """Checkpoints with a pruner, and trials without."""
    success: bool
    floored_cost: int
    """Had it gone on to at least three trials."""


def trials_on(
    table: Table, sampler: BaseSampler, pruner: BasePruner | None, seed: int
) -> Iterator[tuple[optuna.Study, OnTable, int]]:
    """After each trial: the study, the rows' state, and what the trial cost."""
    rows = OnTable(sampler, table, np.array([bool(curve) or not pruner for curve in table.curves]), seed)
    study = optuna.create_study(direction="maximize", sampler=rows, pruner=pruner)
    for _ in range(min(_MOST_TRIALS, rows.untried.sum())):
        trial, cost = study.ask(table.distributions), 1
        curve = table.curves[rows.row] if pruner else []
        for cost, score in enumerate(curve, start=1):
            trial.report(score, cost)
            if cost < len(curve) and trial.should_prune():
                study.tell(trial, state=TrialState.PRUNED)
                break
        else:
            study.tell(trial, table.bleu[rows.row])
        yield study, rows, cost


def run(
    table: Table, sampler: BaseSampler, pruner: BasePruner | None, seed: int, within: float = _CLOSE_ENOUGH
) -> Outcome:
    usable = np.array([bool(curve) or not pruner for curve in table.curves])
    targets = usable & (table.bleu >= table.bleu[usable].max() - within - 1e-9)
    spent = 0
    success = False
    needed = 0
    for number, (study, rows, cost) in enumerate(trials_on(table, sampler, pruner, seed), start=1):
        spent, needed = spent + cost, needed + cost * (not success)
        success |= bool(targets[rows.row]) and study.get_trials(deepcopy=False)[-1].state == TrialState.COMPLETE
        if (success and number >= _FEWEST_TRIALS) or not (success or (targets & rows.untried).any()):
            break
    return Outcome(needed if pruner else spent, success, spent)


def history(table: Table, seed: int) -> list[FrozenTrial]:
    trials = trials_on(table, TPESampler(seed=seed), None, seed)
    return next(
        study for number, (study, _, _) in enumerate(trials, start=1) if number == min(_HISTORY_TRIALS, len(table.bleu))
    ).trials


def inverted(trials: list[FrozenTrial]) -> list[FrozenTrial]:
    return [create_trial(params=one.params, distributions=one.distributions, value=-one.values[0]) for one in trials]


def contest(tables: list[Table], seed: int) -> dict[tuple[str, str, str], Outcome]:
    """By table, method and measure."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    threadpool_limits(1)
    histories, outcomes = {table.name: history(table, seed) for table in tables}, {}
    for table in tables:
        others = [
            other for other in tables if other is not table and other.distributions.keys() == table.distributions.keys()
        ]
        others.sort(key=lambda other: -likeness(table.pairs or 1, other.pairs or 1))
        pasts = [Past(histories[other.name], likeness(table.pairs or 1, other.pairs or 1)) for other in others]
        transfer = partial(TransferSampler, table.encoding, seed=seed)
        methods: dict[str, Callable[[], BaseSampler]] = {
            "tpe": partial(TPESampler, seed=seed),
            "transfer": partial(transfer, pasts),
        }
        if table.pairs:
            methods["unlike"] = partial(transfer, [past for past in pasts if past.likeness < 0.5])
            methods["inverted"] = partial(transfer, [past._replace(trials=inverted([*past.trials])) for past in pasts])
        for method, sampler in methods.items():
            # Perplexity is per subword, so it is compared only within a vocabulary.
            pruner = MedianPruner() if method == "tpe" else MarginPruner(within=[_VOCABULARY])
            outcomes[table.name, method, "checkpoints"] = run(table, sampler(), pruner, seed)
            outcomes[table.name, method, "trials"] = run(table, sampler(), None, seed)
            if method in ("tpe", "transfer"):
                outcomes[table.name, method, "trials_to_the_best"] = run(table, sampler(), None, seed, within=0)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, required=True, metavar="DIR", help="the tables, and corpora.csv")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--json", action="store_true", help="end with a line of named figures")
    arguments, figures = parser.parse_args(), Figures()
    with (arguments.tables / "corpora.csv").open() as file:
        sizes = {row["corpus"]: int(row["train_pairs"]) for row in csv.DictReader(file)}
    tables = [
        Table(path, sizes.get(path.stem)) for path in sorted(arguments.tables.glob("*.csv")) if path.stem != "corpora"
    ]
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        seeds = list(pool.map(partial(contest, tables), range(arguments.seeds)))

    costs, ratios = {}, dict[str, list[float]]()
    for key in seeds[0]:
        (name, method, measure), successes = key, sum(outcomes[key].success for outcomes in seeds)
        figures["_".join(key)] = costs[key] = sum(outcomes[key].cost for outcomes in seeds) / max(1, successes)
        if measure == "checkpoints":
            floored = sum(outcomes[key].floored_cost for outcomes in seeds) / max(1, successes)
            costs[name, method, _FLOORED] = floored
            figures[f"{name}_{method}_success"] = successes / len(seeds)
    for (name, method, measure), cost in costs.items():
        if method != "tpe":
            label = f"{method if name in sizes else name}_{measure}_ratio"
            ratios.setdefault(label, []).append(costs[name, "tpe", measure] / cost)
    for name, each in ratios.items():
        figures[name] = statistics.geometric_mean(each)
    figures.finish(arguments.json)


if __name__ == "__main__":
    main()
