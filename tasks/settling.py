"""Makes the three stores agree after a sweep has stopped short.

A killed process runs no clean-up. So an attempt leaves a marker while it works, and whoever next holds
the sweep's lock and finds the marker settles the stores from what they hold.
"""

from pathlib import Path
from uuid import UUID

from prefect import get_client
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
from prefect.runtime import flow_run
from prefect.states import Cancelled, Crashed

from nmt_core.files import staged
from tasks.studies import studies_in
from tasks.tracking import Record, tracking_in
from tasks.workspace import Workspace, sweep_label

_UNFINISHED = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
STOPPING = {StateType.CANCELLING, StateType.CANCELLED}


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
        state = Cancelled if any(root.state_type in STOPPING for root in roots) else Crashed
        message = "Stopped before it finished. Running the sweep again resumes it."
        for run in [*client.read_flow_runs(flow_run_filter=flows), *roots]:
            if run.state_type in _UNFINISHED and str(run.id) != flow_run.id:
                client.set_flow_run_state(run.id, state(message=message), force=True)
        for task_run in client.read_task_runs(task_run_filter=tasks):
            client.set_task_run_state(task_run.id, state(message=message), force=True)
