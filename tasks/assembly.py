"""The assemble study: which finished models translate together, and how they decode. It trains nothing."""

import math
from itertools import islice
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState
from prefect import task
from prefect.cache_policies import NO_CACHE

from nmt_core.bundle import Bundle
from nmt_core.config import MOST_CANDIDATES, DecodeConfig, RunConfig
from nmt_core.errors import InputError, RunError
from nmt_core.files import remove, value_digest
from nmt_core.schema import Settings, flatten
from search_spaces.space import ENSEMBLE_SIZE, plain_defaults
from tasks.announcements import announce_failure, say
from tasks.artifacts import MODEL
from tasks.campaign import Campaign
from tasks.lanes import JobError
from tasks.studies import ask, best_first, count, trials
from tasks.tracking import Record
from tasks.training import TrialFailedError, log_dev_result

_MOST_TRIALS = 12
_MOST_TRIALS_FOR_WEIGHTS = 48  # of a phrase-based system, whose quality turns on them
_ALIKE = 0.15  # points; of candidates this close to the best, the fastest wins
_MOST_RESCUES = 3
_FAST = {"decode.precision": "int8", "decode.shortlist": MOST_CANDIDATES}
_FAST_SPEED_UP = 3


class Assembly:
    def __init__(self, campaign: Campaign) -> None:
        self.campaign = campaign
        self.space = campaign.spaces.assemble
        self._policy = campaign.config.promotion
        largest = self.space.nearest({ENSEMBLE_SIZE: 2**16}, plain_defaults)[1].get(ENSEMBLE_SIZE, 1)
        self.pool = self._best_models(largest)
        self._rescues = {
            f"trial {trial.number} alone, beam {beam}": (trial, beam) for trial in self._too_slow() for beam in (3, 1)
        }
        pool = [trial.user_attrs["result"]["run_id"] for trial in self.pool]
        self.name = (
            f"{campaign.name}/assemble-{value_digest(pool, self.space.digest, self._policy.limits, [*self._rescues])}"
        )
        self.study = campaign.studies.open(self.name)
        self._starters = self._first_points()

    def _first_points(self) -> dict[str, dict[str, Any]]:
        """Params by role: the rescues, the best model as it is, each size decoded fast, and the largest as it is."""

        def nearest(size: int, wanted: Settings) -> dict[str, Any]:
            return self.space.nearest({ENSEMBLE_SIZE: size, **wanted}, plain_defaults)[0]

        points, largest = {"default decoding, size 1": nearest(1, {})}, len(self.pool)
        sizes = [largest, 1, *range(largest - 1, 1, -1)]
        for size, decoding in [*((size, "fast") for size in sizes), (largest, "default")]:
            if (point := nearest(size, _FAST if decoding == "fast" else {})) not in points.values():
                points[f"{decoding} decoding, size {size}"] = point
        return {
            role: nearest(1, _FAST | {"decode.beam_size": beam}) for role, (_, beam) in self._rescues.items()
        } | points

    def _too_slow(self) -> list[FrozenTrial]:
        """Models better than the pool's best that missed the latency limit, which faster decoding might meet."""
        found, fastest = list[FrozenTrial](), math.inf
        for trial in best_first(self.campaign.study) if self._policy.max_latency_ms else ():
            if not self._overshoot(trial):
                break
            latency = trial.user_attrs["result"]["latency_ms"]
            if latency < fastest and self._has_model(trial):
                found, fastest = [*found, trial], latency
        return found[:: math.ceil(len(found) / _MOST_RESCUES) or 1]

    def _best_models(self, most: int) -> list[FrozenTrial]:
        """Those within the limits first. All can be ensembled with the first."""
        ranked = sorted(best_first(self.campaign.study), key=self._overshoot)
        stored = (trial for trial in ranked if self._has_model(trial))
        if (first := next(stored, None)) is None:
            raise InputError("gc has freed every model of this direction. Raise the budget to train more.")
        kinship = first.user_attrs["result"]["kinship"]
        alike = (trial for trial in stored if trial.user_attrs["result"]["kinship"] == kinship)
        return [first, *islice(alike, most - 1)]

    def _has_model(self, trial: FrozenTrial) -> bool:
        return self.campaign.tracking.catalogue.artifacts(trial.user_attrs["result"]["run_id"]).has(MODEL)

    def _overshoot(self, trial: FrozenTrial) -> float:
        return self._policy.overshoot(trial.user_attrs["result"])

    def allows_trial(self, started: int) -> bool:
        """Besides the rescues, no more than twice the models, since a few models leave little to choose."""
        following = next(islice(self._starters.values(), started, None), {})
        started -= len(self._rescues)
        if started <= 0 or not self.space.varying():
            return started <= 0
        sentences = self.campaign.prepared.summary.pairs["dev"]
        slowest = sum(sentences / trial.user_attrs["result"]["sentences_per_second"] for trial in self.pool)
        if _FAST.items() <= following.items():
            slowest /= _FAST_SPEED_UP
        most = min(_MOST_TRIALS, 2 * count(self.campaign.study).complete)
        if any(path.startswith("decode.phrases.") for path in self.space.varying()):
            most = _MOST_TRIALS_FOR_WEIGHTS
        most = self.campaign.config.search.decodings or most
        return started < most and self.campaign.timetable.allows_assembling(slowest)

    @property
    def trials_at_once(self) -> int:
        """Trials that share a GPU would slow each other's latency."""
        return len(self.campaign.lanes.hosts) if self._policy.max_latency_ms else self.campaign.trials_at_once

    def next_trial(self) -> optuna.Trial:
        return ask(self.study, self.space, plain_defaults, self._starters, owner=self.campaign.run.owner)

    def candidate(self, trial: optuna.Trial | FrozenTrial) -> tuple[list[Bundle], DecodeConfig]:
        settings = trial.user_attrs["settings"]
        rescue = self._rescues.get(trial.user_attrs.get("role", ""))
        chosen = [rescue[0]] if rescue else self.pool[: settings.get(ENSEMBLE_SIZE, 1)]
        catalogue = self.campaign.tracking.catalogue
        members = [catalogue.bundle_of_run(one.user_attrs["result"]["run_id"]) for one in chosen]
        decoding = {key: value for key, value in settings.items() if key != ENSEMBLE_SIZE}
        return members, RunConfig.parse(decoding).decode

    def winner(self) -> FrozenTrial:
        """The best within the limits, or else the nearest to them, for the gate to refuse."""
        ranked = sorted(best_first(self.study), key=self._overshoot)
        if not ranked:
            raise RunError(f"no model could decode dev: {trials(self.study)[-1].user_attrs['error']}")
        alike = [
            trial
            for trial in ranked
            if trial.values[0] >= ranked[0].values[0] - _ALIKE and self._overshoot(trial) <= self._overshoot(ranked[0])
        ]
        return max(alike, key=lambda trial: trial.user_attrs["result"]["sentences_per_second"])


@task(name="assemble", task_run_name="{assembly.campaign.direction} assemble {trial.number}", cache_policy=NO_CACHE)
def assemble_trial(assembly: Assembly, trial: optuna.Trial) -> None:
    campaign = assembly.campaign
    members, decode = assembly.candidate(trial)
    name = f"{campaign.direction} assemble {trial.number}"
    record = campaign.record.start_child(name, "assemble", f"{assembly.name}/{trial.number}")
    _log_recipe(campaign, record, members, decode)
    try:
        dev = campaign.evaluate(members, decode)
    except JobError as error:
        campaign.workspace.require_room(error.cause)
        record.log(tags={"outcome": f"failed: {error}"})
        record.end("FAILED")
        trial.set_user_attr("error", str(error))
        assembly.study.tell(trial, state=TrialState.FAIL)
        announce_failure("trial", campaign.config.name, str(campaign.direction), str(error))
        raise TrialFailedError(str(error)) from None
    megabytes = sum(bundle.megabytes for bundle in members)
    result = log_dev_result(campaign, record, dev, megabytes)
    record.end()
    for limit, excess in campaign.config.promotion.excess(dev.latency_ms, megabytes).items():
        trial.set_constraint(limit, excess)
    trial.set_user_attr("result", result)
    assembly.study.tell(trial, campaign.score(dev))
    recipe = f"ensemble of {len(members)}, beam {decode.beam_size}; {dev.sentences_per_second:.0f} sentences a second"
    say(f"{name}: {campaign.describe(campaign.score(dev))} ({recipe})")


def store_winner(assembly: Assembly) -> Record:
    """Bundle the winner, as a run of its own. The caller ends that run."""
    campaign, winner = assembly.campaign, assembly.winner()
    members, decode = assembly.candidate(winner)
    remove(campaign.scratch / "bundle")
    bundle = Bundle.combine(campaign.scratch / "bundle", members, decode)
    record = campaign.start_challenger(bundle)
    _log_recipe(campaign, record, members, decode)
    record.log(winner.user_attrs["result"])
    remove(bundle.folder)
    return record


def _log_recipe(campaign: Campaign, record: Record, members: list[Bundle], decode: DecodeConfig) -> None:
    params = {ENSEMBLE_SIZE: len(members), **flatten({"decode": decode.flat()})}
    record.log(params=params, tags={"members": " ".join(str(member.run_id) for member in members)})
    campaign.log_dataset(record)
