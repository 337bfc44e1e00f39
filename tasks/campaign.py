"""One direction of one sweep on one version of its data: all that its tasks share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import optuna

from nmt_core.bundle import Bundle
from nmt_core.config import DecodeConfig, RunConfig, TrainConfig
from nmt_core.data.direction import Direction
from nmt_core.data.downloads import without_secrets
from nmt_core.data.prepared import Prepared
from nmt_core.data.splits import Row
from nmt_core.errors import InputError
from nmt_core.evaluation import Evaluation
from nmt_core.files import value_digest
from nmt_core.metrics import NAMES
from nmt_core.schema import Settings, flatten
from nmt_core.sizing import Hardware, Sizing
from search_spaces.space import START, Defaults
from search_spaces.strategy import Samplers, pruner_for, samplers_for
from tasks.beginnings import adopt, starters
from tasks.budget import Timetable
from tasks.config import Budget
from tasks.lineage import Lineage
from tasks.studies import Study, ask, describe, seed_for, studies_in, trials
from tasks.tracking import Record, tracking_in

_LENGTH_SETTINGS = {"train.max_updates", "train.max_epochs"}


class Campaign:
    def __init__(self, lineage: Lineage, prepared: Prepared, started: float, assists: bool = False) -> None:
        run, planned, summary = lineage.run, lineage.planned, prepared.summary
        self.run, self.lineage, self.prepared, self._started = run, lineage, prepared, started
        self.workspace = run.workspace
        self.config = planned.config
        self.lanes = run.lanes
        self.direction = summary.direction
        self.tracking = tracking_in(run.workspace)
        self.studies = studies_in(run.workspace)
        self.trains = bool(summary.pairs["train"])
        self.parent = lineage.parent if self.trains else None
        self.spaces = replace(planned.spaces, train=planned.spaces.train.starting_from(lineage.starts))
        self._family = f"{self.config.name}/{self.direction}/"
        scored_by = "" if self.config.objective == "bleu" else f"-{self.config.objective}"
        descent = f"-{self.parent.weights_digest}" if self.parent else ""
        self._same_data = f"{self._family}{summary.digest}{scored_by}{descent}/"
        self.name = f"{self._same_data}{self.spaces.train.digest}"
        self.study = self.studies.open(f"{self.name}/train", pruner_for(self.config.search))
        if self.trains and not assists:
            describe(self.study, summary)
        self.scratch = run.workspace.scratch(self.config.name) / str(self.direction) / value_digest(self.name)
        found = self.tracking.find(run.record.run.info.experiment_id, self.name) if assists else None
        name = str(self.direction)
        self.record = found or run.record.start_child(name, "direction", self.name, direction=name)
        self._evaluations: dict[str, Evaluation] = {}
        self.running: dict[int, float] = {}
        """How far along each trial in progress is."""

    @cached_property
    def hardware(self) -> Hardware:
        if self.config.promotion.serve_on == "cuda" and not self.lanes.hardware.gpus:
            raise InputError("promotion.serve_on is cuda, and this sweep has no GPU to time models on. Remove it.")
        alone = Sizing.of(self.prepared.summary, self.lanes.hardware)
        company = alone.company(self.spaces.train.nearest({}, alone.defaults)[1]) if self.trains else 1
        return alone.hardware.model_copy(update={"company": company})

    @property
    def trials_at_once(self) -> int:
        return len(self.lanes.hosts) * self.hardware.company

    @cached_property
    def timetable(self) -> Timetable:
        timetable = self._timetable_for(self.config.budget)
        timetable.spent_before = sum(
            trial.user_attrs.get("result", {}).get("budget_seconds", 0) for trial in trials(self.study)
        )
        return timetable

    def _timetable_for(self, budget: Budget) -> Timetable:
        useful_seconds = Sizing.of(self.prepared.summary, self.hardware).useful_seconds
        return Timetable(budget, self.trials_at_once, useful_seconds, self._started)

    @cached_property
    def _trial_seconds(self) -> float | None:
        share = self.lineage.planned.minutes
        limits = self.timetable.trial_seconds, share and self._timetable_for(Budget(minutes=share)).trial_seconds
        return min(filter(None, limits), default=None)

    @cached_property
    def sizing(self) -> Sizing:
        fixed = flatten(self.config.fixed)
        limits = TrainConfig.parse({key: fixed.get(f"train.{key}") for key in ("max_seconds", "max_updates")})
        return Sizing.of(
            self.prepared.summary, self.hardware, limits.max_seconds or self._trial_seconds, limits.max_updates
        )

    @cached_property
    def dev_sets(self) -> dict[Direction, list[Row]]:
        return self.prepared.dev_sets()

    def evaluate(self, bundles: Sequence[Bundle], decode: DecodeConfig | None = None) -> Evaluation:
        """On dev. With no `decode`, it is one bundle as it is."""
        return self._evaluate(bundles, decode, self.dev_sets)

    def evaluate_on(self, bundle: Bundle, rows: Sequence[Row]) -> Evaluation:
        """Once for each model and set, since the report and the gate ask for the same."""
        if (key := value_digest(bundle.digest, rows)) not in self._evaluations:
            self._evaluations[key] = self._evaluate([bundle], None, {self.direction: rows})
        return self._evaluations[key]

    def _evaluate(
        self, bundles: Sequence[Bundle], decode: DecodeConfig | None, sets: Mapping[Direction, Sequence[Row]]
    ) -> Evaluation:
        return self.lanes.run("evaluate", bundles, decode, sets, self.config.promotion.serve_on == "cpu")

    def score(self, evaluation: Evaluation) -> float:
        return getattr(evaluation, self.config.objective)

    def describe(self, score: float) -> str:
        return f"{score:.2f} dev {NAMES[self.config.objective]}"

    def log_dataset(self, record: Record) -> None:
        record.log_dataset(self.prepared.summary, [*map(without_secrets, self.config.data.train)])

    def start_challenger(self, bundle: Bundle) -> Record:
        """A run that has this model. The caller ends it."""
        record = self.record.start_child(f"{self.direction} challenger", "challenger", f"{self.name}/{bundle.digest}")
        if not record.has_model():
            record.log_model(bundle)
        return record

    def next_trial(self) -> optuna.Trial:
        return ask(self.study, self.spaces.train, self._defaults, self._starters, self._samplers, self.run.owner)

    @cached_property
    def _defaults(self) -> Defaults:
        return cache(self.sizing.defaults)

    @cached_property
    def _samplers(self) -> Samplers:
        return samplers_for(self.config.search, self.spaces.train, self.studies.pasts(self.study), seed_for(self.name))

    def configure(self, settings: Settings, number: int) -> RunConfig:
        """A trial's config. A length that the user set is cut only where the budget ends."""
        limits = (
            self.timetable.training_seconds_left,
            not _LENGTH_SETTINGS.intersection(settings) and self._trial_seconds,
        )
        seconds = min(filter(None, limits), default=None)
        own = {"train.seed": 1 + number, "train.max_seconds": seconds, "tokenizer.vocabulary_size": self._vocabulary}
        if settings.get(START) == "parent" and not self.parent:
            raise InputError(f"{START} is parent, and {self.direction} has none. Set parent, or multilingual.")
        parent = self.parent.config if self.parent and settings.get(START) == "parent" else None
        return self.sizing.configure({**own, **settings, "train.objective": self.config.objective}, parent)

    @cached_property
    def _vocabulary(self) -> int:
        """One size for the whole study, even on another machine, so that its models can ensemble."""
        earlier = (trial.user_attrs["config"] for trial in trials(self.study) if "config" in trial.user_attrs)
        sizes = (config["tokenizer.vocabulary_size"] for config in earlier if config.get(START) != "parent")
        return next(sizes, self.sizing.vocabulary)

    @cached_property
    def _starters(self) -> dict[str, dict[str, Any]]:
        pasts = self.studies.pasts(self.study) if self.config.search.sampler == "transfer" else ()
        is_informed = any(len(past.trials) > 2 for past in pasts)
        on_other_data = [one for one in self._kin(self._family) if not one.study_name.startswith(self._same_data)]
        return starters(self.spaces.train, self.sizing.defaults, on_other_data, is_informed)

    def adopt_trials(self) -> int:
        """Copy in the trials that this sweep ran on this data under another space, where they still fit."""
        adopted = adopt(self.study, self._kin(self._same_data), self.spaces.train, self.sizing)
        self.timetable.spent_before += sum(trial.user_attrs["result"]["budget_seconds"] for trial in adopted)
        return len(adopted)

    def _kin(self, prefix: str) -> list[Study]:
        """Its other train studies, oldest first."""
        names = [name for name in self.studies.names(prefix) if name.endswith("/train")]
        return [self.studies.open(name) for name in names if name != self.study.study_name]
