"""One attempt at a sweep: its lanes, its board, and noticing that it was cancelled."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from uuid import UUID

import httpx
from prefect import get_client, tags
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run

from nmt_core.errors import RunError
from tasks.agenda import Standing
from tasks.board import Board, owner_label
from tasks.lanes import InterruptedJobError, Lanes
from tasks.planning import Plan
from tasks.settling import STOPPING, mark
from tasks.tracking import Record, tracking_in
from tasks.workspace import Workspace, sweep_label

_SECONDS_BETWEEN_LOOKS = 2


class SweepRun:
    """One machine's part in an attempt. With no shared installation, that is all of it."""

    def __init__(self, workspace: Workspace, plan: Plan, record: Record, attempt: str) -> None:
        self.workspace, self.plan, self.config, self.record = workspace, plan, plan.config, record
        self.attempt, self.owner = attempt, str(flow_run.id)
        self.board = Board(workspace, self.config, attempt, self.owner)
        self.lanes = Lanes(most=plan.most_trials)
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
            self.cancelled |= any(client.read_flow_run(id).state_type in STOPPING for id in list(self.watched))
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
