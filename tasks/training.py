"""A trial of the train study: one model, its record, and its score on dev."""

import time
from itertools import islice
from typing import Any

import optuna
from optuna.trial import TrialState
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.logging import get_run_logger
from prefect.states import Cancelled

from nmt_core.bundle import Bundle
from nmt_core.config import PhraseConfig, RunConfig
from nmt_core.errors import InputError
from nmt_core.evaluation import Evaluation
from nmt_core.files import remove
from nmt_core.training.progress import Progress
from tasks.announcements import announce_failure, say
from tasks.beginnings import DEFAULT_ROLE
from tasks.campaign import Campaign
from tasks.lanes import InterruptedJobError, JobError
from tasks.studies import trials
from tasks.tracking import Record

CURVE, BY_DIRECTION = "curve/dev_bleu", "dev/"
_SAMPLE_TRANSLATIONS = 20


class TrialFailedError(Exception):
    """One trial failed, and the sweep goes on."""


@task(name="trial", task_run_name="{campaign.direction} trial {trial.number}", cache_policy=NO_CACHE)
def train_trial(campaign: Campaign, trial: optuna.Trial) -> State[Any] | None:
    """Optuna is told last, so a trial that it calls finished has its whole record."""
    began, attributes = time.monotonic(), trial.user_attrs
    is_new = "config" not in attributes
    config = _configure(campaign, trial) if is_new else RunConfig.parse(attributes["config"])
    name = f"{campaign.direction} trial {trial.number}"
    folder = campaign.scratch / str(trial.number)
    # A run for each machine that tries it: files have no lock, and a lost machine may still be sending its own.
    key = f"{campaign.name}/{trial.number}{campaign.workspace.machine}"
    record = campaign.record.start_child(name, "train", key, is_new)
    record.log(params=config.flat(), tags={"trial": trial.number, "role": attributes.get("role", "sampled")})
    campaign.log_dataset(record)
    watcher = _Watcher(campaign, trial, record, is_new)
    parent = campaign.parent if config.train.start == "parent" else None
    state, score, result = TrialState.PRUNED, None, {}
    try:
        progress, bundle = campaign.lanes.run("train", campaign.prepared, config, folder, parent, on_report=watcher)
        record.log(_speed_figures(campaign, progress))
        summary = f"pruned at {progress.fraction:.0%}"
        if bundle:
            result = _finish(campaign, record, bundle)
            state, score = TrialState.COMPLETE, result[f"dev_{campaign.config.objective}"]
            summary = campaign.describe(score)
    except InterruptedJobError:
        return Cancelled(message="The trial resumes when the sweep does.")
    except JobError as error:
        campaign.workspace.require_room(error.cause)
        get_run_logger().error(error.traceback)
        state, summary = TrialState.FAIL, f"failed: {error}"
        result = {"error": str(error), "bad_input": isinstance(error.cause, InputError)}
    finally:
        campaign.running.pop(trial.number, None)

    record.log(tags={"state": state.name.lower(), "outcome": summary})
    record.end("FAILED" if state == TrialState.FAIL else "FINISHED")
    seconds = watcher.resumed_seconds + time.monotonic() - began
    spent = {
        "seconds": seconds,
        "budget_seconds": seconds / campaign.trials_at_once,
        "sized_for": campaign.sizing.seconds,
    }
    trial.set_user_attr("result", {"run_id": record.id, **spent, **result})
    campaign.study.tell(trial, score, state)
    remove(folder)
    say(f"{name}: {summary} ({_describe(config)}; {seconds:.0f} s)")
    if state == TrialState.FAIL:
        announce_failure("trial", campaign.config.name, str(campaign.direction), result["error"])
        raise TrialFailedError(result["error"])
    return None


def _describe(config: RunConfig) -> str:
    if isinstance(model := config.model, PhraseConfig):
        return f"phrases of up to {model.longest_phrase} tokens"
    return (
        f"{'fine-tuned ' * (config.train.start == 'parent')}{model.architecture}, "
        f"{model.attention} attention, width {model.width}, "
        f"learning rate {config.train.learning_rate:.2g}"
    )


def _configure(campaign: Campaign, trial: optuna.Trial) -> RunConfig:
    config = campaign.configure(trial.user_attrs["settings"], trial.number)
    trial.set_user_attr("config", config.flat())
    return config


def log_dev_result(campaign: Campaign, record: Record, dev: Evaluation, megabytes: float) -> dict[str, Any]:
    """Record how a model or an ensemble did on dev, and return the figures."""
    figures = {"sentences_per_second": dev.sentences_per_second, "latency_ms": dev.latency_ms, "megabytes": megabytes}
    record.log_evaluation("dev", dev)
    figures |= {} if dev.wrong_language is None else {"wrong_language": dev.wrong_language}
    figures |= {
        f"{BY_DIRECTION}{name}": getattr(one, campaign.config.objective) for name, one in dev.by_direction.items()
    }
    record.log(figures)
    samples = islice(zip(next(iter(campaign.dev_sets.values())), dev.translations, strict=True), _SAMPLE_TRANSLATIONS)
    record.log_table(
        "samples.json", ["source", "reference", "translation"], [[*row[:2], line] for row, line in samples]
    )
    return {"dev_bleu": dev.bleu, "dev_chrf": dev.chrf, **figures}


def _speed_figures(campaign: Campaign, progress: Progress) -> dict[str, float]:
    return {
        "tokens_per_second": progress.tokens_per_second,
        "update_seconds": progress.update_seconds,
        "training_seconds": progress.seconds,
        "trials_at_once": campaign.trials_at_once,
    }


def _finish(campaign: Campaign, record: Record, bundle: Bundle) -> dict[str, Any]:
    dev = campaign.evaluate([bundle], bundle.manifest.decode)
    provenance = bundle.manifest.members[0].provenance
    record.log({key: value for key, value in provenance.items() if isinstance(value, int)})
    record.log({"decoding_seconds": dev.sentences / dev.sentences_per_second})
    record.log_model(bundle)
    return {**log_dev_result(campaign, record, dev, bundle.megabytes), "kinship": bundle.kinship}


class _Watcher:
    """Answers the trainer's reports: logs the curves, and asks the pruner."""

    def __init__(self, campaign: Campaign, trial: optuna.Trial, record: Record, is_new: bool) -> None:
        self._campaign, self._trial, self._record = campaign, trial, record
        self._logged = 0 if is_new else len(campaign.tracking.client.get_metric_history(record.id, CURVE))
        self._reported = 0 if is_new else len(trials(campaign.study)[trial.number].intermediate_values)
        self._is_yardstick = trial.user_attrs.get("role") == DEFAULT_ROLE  # the gain is measured against it
        self._first = True
        self.resumed_seconds = 0.0

    def __call__(self, progress: Progress) -> bool:
        if self._first and progress.updates:
            self.resumed_seconds = progress.seconds
            say(f"{self._campaign.direction} trial {self._trial.number}: resumed at update {progress.updates}")
        self._first = False
        self._campaign.running[self._trial.number] = progress.fraction
        for validation in progress.validations[self._logged :]:
            curves = validation.model_dump(exclude={"percent", "updates"}, exclude_none=True)
            self._record.log({f"curve/{key}": value for key, value in curves.items()}, step=validation.updates)
        self._logged = max(self._logged, len(progress.validations))
        news = progress.validations[self._reported :]
        self._reported += len(news)
        for validation in news:
            self._trial.report(validation.score, validation.percent)
        return self._is_yardstick or progress.fraction == 1 or not (news and self._trial.should_prune())
