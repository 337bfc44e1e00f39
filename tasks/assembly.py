"""The assemble study: which finished models translate together, and how they decode. It trains nothing."""

from itertools import islice
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState
from prefect import task
from prefect.cache_policies import NO_CACHE

from nmt_core.bundle import Bundle
from nmt_core.config import DecodeConfig, RunConfig
from nmt_core.errors import InputError, RunError
from nmt_core.files import remove, value_digest
from nmt_core.schema import flatten
from search_spaces.space import ENSEMBLE_SIZE, plain_defaults
from tasks.announcements import announce_failure, say
from tasks.campaign import Campaign
from tasks.lanes import JobError
from tasks.studies import ask, best_first, trials
from tasks.tracking import Record
from tasks.training import TrialFailedError, log_dev_result

_MOST_TRIALS = 12
_ALIKE = 0.15  # BLEU; of candidates this close to the best, the cheapest wins


class Assembly:
    def __init__(self, campaign: Campaign) -> None:
        self.campaign, self.space, self._policy = (campaign, campaign.spaces.assemble, campaign.config.promotion)
        largest = self.space.nearest({ENSEMBLE_SIZE: 2**16}, plain_defaults)[1].get(ENSEMBLE_SIZE, 1)
        self.pool = self._best_models(largest)
        limits = self._policy.max_latency_ms, self._policy.max_megabytes
        pool = [trial.user_attrs["run_id"] for trial in self.pool]
        self.name = f"{campaign.name}/assemble-{value_digest(pool, self.space.digest, limits)}"
        self.study = campaign.studies.open(self.name)
        self._starters = {
            f"default decoding, size {size}": self.space.nearest({ENSEMBLE_SIZE: size}, plain_defaults)[0]
            for size in [1, *range(len(self.pool), 1, -1)]
        }

    def _best_models(self, count: int) -> list[FrozenTrial]:
        """Those within the limits first. All share the first one's tokenizer."""
        ranked = sorted(best_first(self.campaign.study), key=self._overshoot)
        stored = (trial for trial in ranked if self._record(trial).has_model())
        if (first := next(stored, None)) is None:
            raise InputError("gc has freed every model of this direction. Raise the budget to train more.")
        tokenizer = first.user_attrs["result"]["tokenizer"]
        alike = (trial for trial in stored if trial.user_attrs["result"]["tokenizer"] == tokenizer)
        return [first, *islice(alike, count - 1)]

    def _record(self, trial: FrozenTrial) -> Record:
        return self.campaign.tracking.record(trial.user_attrs["run_id"])

    def _overshoot(self, trial: FrozenTrial) -> float:
        result = trial.user_attrs["result"]
        return sum(max(0, over) for over in self._policy.excess(result["latency_ms"], result["megabytes"]).values())

    def allows_trial(self, started: int) -> bool:
        """No more than twice the models, since a few models leave little to choose."""
        if not self.space.varying():
            return not started
        sentences = self.campaign.prepared.summary.pairs["dev"]
        slowest = sum(sentences / trial.user_attrs["result"]["sentences_per_second"] for trial in self.pool)
        most = min(_MOST_TRIALS, 2 * len(best_first(self.campaign.study)))
        return not started or (started < most and self.campaign.timetable.allows_assembling(slowest))

    def next_trial(self) -> optuna.Trial:
        return ask(self.study, self.space, plain_defaults, self._starters)

    def candidate(self, settings: dict[str, Any]) -> tuple[list[Record], DecodeConfig]:
        members = [self._record(trial) for trial in self.pool[: settings.get(ENSEMBLE_SIZE, 1)]]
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
        return min(alike, key=lambda trial: trial.user_attrs["cost"])


@task(name="assemble", task_run_name="{assembly.campaign.direction} assemble {trial.number}", cache_policy=NO_CACHE)
def assemble_trial(assembly: Assembly, trial: optuna.Trial) -> None:
    campaign = assembly.campaign
    members, decode = assembly.candidate(trial.user_attrs["settings"])
    bundles = [member.bundle() for member in members]
    name = f"{campaign.direction} assemble {trial.number}"
    record = campaign.record.start_child(name, "assemble", f"{assembly.name}/{trial.number}")
    _log_recipe(campaign, record, members, decode)
    try:
        dev = campaign.evaluate(bundles, decode, "dev")
    except JobError as error:
        campaign.workspace.require_room(error.cause)
        record.log(tags={"outcome": f"failed: {error}"})
        record.end("FAILED")
        trial.set_user_attr("error", str(error))
        assembly.study.tell(trial, state=TrialState.FAIL)
        announce_failure("trial", campaign.config.name, str(campaign.direction), str(error))
        raise TrialFailedError(str(error)) from None
    megabytes = sum(bundle.megabytes for bundle in bundles)
    result = log_dev_result(campaign, record, dev, megabytes)
    record.end()
    for limit, excess in campaign.config.promotion.excess(dev.latency_ms, megabytes).items():
        trial.set_constraint(limit, excess)
    trial.set_user_attr("result", result)
    trial.set_user_attr("cost", megabytes * decode.beam_size)
    assembly.study.tell(trial, dev.bleu)
    say(f"{name}: {dev.bleu:.2f} dev BLEU (ensemble of {len(members)}, beam {decode.beam_size})")


def store_winner(assembly: Assembly) -> Record:
    """Bundle the winner, as a run of its own. The caller ends that run."""
    campaign, winner = assembly.campaign, assembly.winner()
    members, decode = assembly.candidate(winner.user_attrs["settings"])
    remove(campaign.scratch / "bundle")
    bundle = Bundle.combine(campaign.scratch / "bundle", [member.bundle() for member in members], decode)
    name = f"{campaign.direction} challenger"
    record = campaign.record.start_child(name, "challenger", f"{campaign.name}/{bundle.digest}")
    _log_recipe(campaign, record, members, decode)
    record.log(winner.user_attrs["result"])
    if not record.has_model():
        record.log_model(bundle)
    remove(bundle.folder)
    return record


def _log_recipe(campaign: Campaign, record: Record, members: list[Record], decode: DecodeConfig) -> None:
    params = {ENSEMBLE_SIZE: len(members), **flatten({"decode": decode.flat()})}
    record.log(params=params, tags={"members": " ".join(member.id for member in members)})
    campaign.log_dataset(record)
