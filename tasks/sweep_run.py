"""One attempt at a sweep: its lock, its lanes, and making the three stores agree when it stops.

A killed process runs no clean-up. So an attempt leaves a marker while it works, and whoever next holds
the sweep's lock and finds the marker settles the stores from what they hold.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from uuid import UUID

import httpx
from prefect import get_client, tags
from prefect.client.schemas.filters import (
    FlowRunFilter,
    FlowRunFilterId,
    FlowRunFilterState,
    FlowRunFilterStateType,
    FlowRunFilterTags,
    TaskRunFilter,
    TaskRunFilterState,
    TaskRunFilterStateType,
    TaskRunFilterTags,
)
from prefect.client.schemas.objects import StateType
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Crashed

from nmt_core.files import staged
from tasks.config import SweepConfig
from tasks.lanes import InterruptedJobError, Lanes
from tasks.planning import Plan
from tasks.studies import studies_in
from tasks.tracking import Record, tracking_in
from tasks.workspace import Workspace, sweep_label

_UNFINISHED = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
_STOPPING = {StateType.CANCELLING, StateType.CANCELLED}
_SECONDS_BETWEEN_LOOKS = 2


class SweepRun:
    def __init__(self, workspace: Workspace, config: SweepConfig, plan: Plan) -> None:
        self.workspace, self.config, self.plan = workspace, config, plan
        self.lanes = Lanes(most=plan.most_trials)
        tracking = tracking_in(workspace)
        own_tags = {"sweep": config.name, "kind": "sweep"}
        self.record = tracking.start(tracking.experiment(config.name), config.name, own_tags, key="sweep")
        self.watched = [UUID(flow_run.id)]
        """The flow runs whose cancellation stops this sweep."""
        self.cancelled = False

    @classmethod
    @contextmanager
    def start(cls, workspace: Workspace, config: SweepConfig, plan: Plan) -> Iterator["SweepRun"]:
        """Inside the sweep's flow, with its lock held."""
        mark(workspace, config.name, flow_run.id)
        run, over = cls(workspace, config, plan), threading.Event()
        # The thread needs this one's Prefect settings.
        threading.Thread(target=copy_context().run, args=[run._watch, over], daemon=True).start()
        try:
            with tags(sweep_label(config.name)):
                yield run
        finally:
            over.set()
            run.lanes.close()

    def renew_lanes(self) -> None:
        if self.lanes.closed:
            self.lanes = Lanes(self.lanes.most)

    def require_not_cancelled(self) -> None:
        with get_client(sync_client=True) as client:
            self.cancelled |= any(client.read_flow_run(id).state_type in _STOPPING for id in list(self.watched))
        if self.cancelled:
            self.lanes.close()
            raise InterruptedJobError("the sweep was cancelled")

    def _watch(self, over: threading.Event) -> None:
        """A worker kills the runs it started. One started from the command line has to notice for itself."""
        with suppress(InterruptedJobError):
            while not over.wait(_SECONDS_BETWEEN_LOOKS):
                with suppress(httpx.HTTPError, ObjectNotFound):
                    self.require_not_cancelled()


def _marker(workspace: Workspace, name: str) -> Path:
    return workspace.scratch(name) / "attempt"


def mark(workspace: Workspace, name: str, flow_run_id: str = "") -> None:
    with staged(_marker(workspace, name)) as draft:
        draft.write_text(flow_run_id)


def unmark(workspace: Workspace, name: str) -> None:
    _marker(workspace, name).unlink(missing_ok=True)


def settle_abandoned(workspace: Workspace, seconds: float = 0) -> None:
    """Settle every sweep that stopped without finishing, or does so within `seconds`."""
    for marker in workspace.scratch("").glob("*/attempt"):
        with workspace.try_lock(sweep_label(marker.parent.name), seconds) as free:
            if free:
                settle(workspace, marker.parent.name)


def settle(workspace: Workspace, name: str) -> None:
    """Leave nothing running after an attempt that did not finish. The caller holds the sweep's lock."""
    marker = _marker(workspace, name)
    if not marker.exists():
        return
    studies, tracking = studies_in(workspace), tracking_in(workspace)
    for study in studies.names(f"{name}/"):
        studies.requeue_running(study)
    for run in list(tracking.runs(tracking.experiment(name), "RUNNING")):
        Record(tracking, run).end("KILLED")
    _settle_prefect(name, marker.read_text())
    unmark(workspace, name)


def _settle_prefect(name: str, root_id: str) -> None:
    unfinished = FlowRunFilterState(type=FlowRunFilterStateType(any_=_UNFINISHED))
    flows = FlowRunFilter(tags=FlowRunFilterTags(all_=[sweep_label(name)]), state=unfinished)
    tasks = TaskRunFilter(
        tags=TaskRunFilterTags(all_=[sweep_label(name)]),
        state=TaskRunFilterState(type=TaskRunFilterStateType(any_=_UNFINISHED)),
    )
    with get_client(sync_client=True) as client:
        by_id = FlowRunFilter(id=FlowRunFilterId(any_=[UUID(root_id)] if root_id else []))
        roots = client.read_flow_runs(flow_run_filter=by_id)
        state = Cancelled if any(root.state_type in _STOPPING for root in roots) else Crashed
        message = "Stopped before it finished. Running the sweep again resumes it."
        for run in [*client.read_flow_runs(flow_run_filter=flows), *roots]:
            if run.state_type in _UNFINISHED and str(run.id) != flow_run.id:
                client.set_flow_run_state(run.id, state(message=message), force=True)
        for task_run in client.read_task_runs(task_run_filter=tasks):
            client.set_task_run_state(task_run.id, state(message=message), force=True)
