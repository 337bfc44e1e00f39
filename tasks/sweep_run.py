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

from nmt_core.errors import RunError
from nmt_core.files import staged
from tasks.agenda import Standing
from tasks.board import Board, owner_label
from tasks.lanes import InterruptedJobError, Lanes
from tasks.planning import Plan
from tasks.studies import studies_in
from tasks.tracking import Record, tracking_in
from tasks.workspace import Workspace, sweep_label

_UNFINISHED = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
_STOPPING = {StateType.CANCELLING, StateType.CANCELLED}
_SECONDS_BETWEEN_LOOKS = 2


class SweepRun:
    """One machine's part in an attempt. With no shared installation, that is all of it."""

    def __init__(self, workspace: Workspace, plan: Plan, record: Record, attempt: str) -> None:
        self.workspace, self.plan, self.config, self.record = workspace, plan, plan.config, record
        self.attempt, self.owner = attempt, str(flow_run.id)
        self.board, self.lanes = Board(workspace, self.config, attempt, self.owner), Lanes(most=plan.most_trials)
        self.watched = {UUID(attempt), UUID(self.owner)}
        """The flow runs whose cancellation stops it."""
        self.cancelled = False

    @classmethod
    def begin(cls, workspace: Workspace, plan: Plan) -> "SweepRun":
        """Inside the sweep's flow, with its lock held."""
        name, tracking = plan.config.name, tracking_in(workspace)
        mark(workspace, name, flow_run.id)
        record = tracking.start(tracking.experiment(name), name, {"sweep": name, "kind": "sweep"}, key="sweep")
        run = cls(workspace, plan, record, flow_run.id)
        planned = plan.directions.items()
        run.board.post({str(key): Standing(wave=one.wave, priority=one.config.priority) for key, one in planned})
        return run

    @contextmanager
    def working(self) -> Iterator[None]:
        over = threading.Event()
        with self.workspace.claim(owner_label(self.owner)), tags(sweep_label(self.config.name)):
            # The thread needs this one's Prefect settings.
            threading.Thread(target=copy_context().run, args=[self._watch, over], daemon=True).start()
            try:
                yield
            finally:
                over.set()
                self.lanes.close()

    def renew_lanes(self) -> None:
        if self.lanes.closed:
            self.lanes = Lanes(self.lanes.most)

    def require_not_cancelled(self) -> None:
        with get_client(sync_client=True) as client:
            self.cancelled |= any(client.read_flow_run(id).state_type in _STOPPING for id in list(self.watched))
        self.cancelled |= self.attempt != self.owner and not self.workspace.is_claimed(owner_label(self.attempt))
        if self.cancelled:
            self.lanes.close()
            raise InterruptedJobError("the sweep was cancelled")

    def _watch(self, over: threading.Event) -> None:
        """A worker kills the runs it started. One started from the command line has to notice for itself."""
        try:
            while not over.wait(_SECONDS_BETWEEN_LOOKS):
                with suppress(httpx.HTTPError, ObjectNotFound):
                    self.require_not_cancelled()
        except RunError:
            self.lanes.close()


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
        with workspace.claim(sweep_label(marker.parent.name), seconds) as free:
            if free:
                settle(workspace, marker.parent.name)


def settle(workspace: Workspace, name: str) -> None:
    """Leave nothing running after an attempt that did not finish. The caller holds the sweep's lock."""
    marker = _marker(workspace, name)
    if not (marker.exists() or workspace.server):  # there, the marker may be on another machine
        return
    tracking = tracking_in(workspace)
    studies_in(workspace).requeue_lost(f"{name}/")
    for run in list(tracking.runs(tracking.experiment(name), "RUNNING")):
        Record(tracking, run).end("KILLED")
    _settle_prefect(name, marker.read_text() if marker.exists() else "")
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
