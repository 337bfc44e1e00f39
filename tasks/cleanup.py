"""Frees the weights of models that lost. Their runs, metrics and decisions stay."""

from collections.abc import Iterator

from mlflow.entities import Run
from pydantic import BaseModel

from tasks.registry import Registry
from tasks.tracking import Record
from tasks.workspace import sweep_label


class Garbage(BaseModel):
    sweep: str
    run: str
    run_id: str
    megabytes: float


def collect_garbage(registry: Registry, free: set[str] | None = None) -> list[Garbage]:
    """The models that may go. Those of them whose run ids are in `free` are removed, and alone returned.

    Kept: every present or former champion, each direction's latest challenger, the members of both, and
    everything in a sweep that is running or unfinished.
    """
    tracking, workspace, found = registry.tracking, registry.tracking.workspace, []
    for experiment in tracking.experiments():
        with workspace.claim(sweep_label(experiment.name), 0) as idle:
            registered = {
                run_id for one in registry.versions() for run_id in (one.run_id, *one.tags.get("legs", "").split())
            }
            for run in _losers(list(tracking.runs(experiment.experiment_id)), registered) if idle else ():
                record = Record(tracking, run)
                if record.has_model() and (free is None or record.id in free):
                    megabytes = run.data.metrics.get("megabytes", 0)
                    found.append(
                        Garbage(sweep=experiment.name, run=run.info.run_name, run_id=record.id, megabytes=megabytes)
                    )
                    if free:
                        record.free_model()
    return found


def _losers(runs: list[Run], registered: set[str | None]) -> Iterator[Run]:
    """`runs` are one sweep's."""
    latest: dict[tuple[str, str], Run] = {}
    for run in sorted(runs, key=lambda run: -(run.info.end_time or run.info.start_time)):
        latest.setdefault((run.data.tags.get("kind", ""), run.data.tags.get("direction", "")), run)
    challengers = [run for (kind, _), run in latest.items() if kind == "challenger"]
    winners = [*challengers, *(run for run in runs if run.info.run_id in registered)]
    kept = {run_id for run in winners for run_id in (run.info.run_id, *run.data.tags.get("members", "").split())}
    finished = {
        direction for (kind, direction), run in latest.items() if kind == "direction" and run.info.status == "FINISHED"
    }
    for run in runs:
        tags = run.data.tags
        if (
            tags.get("kind") in ("train", "challenger")
            and tags["direction"] in finished
            and "route" not in tags
            and run.info.run_id not in kept
        ):
            yield run
