"""A machine's shift at a sweep: it takes turns at directions until none is left for it."""

import time
from contextlib import suppress

from prefect import flow
from prefect.logging import get_run_logger

from flows.direction import current_turn, direction_flow
from flows.trials import NoModelError
from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from nmt_core.files import remove
from tasks.agenda import Turn
from tasks.announcements import announce_failure
from tasks.artifacts import mirror
from tasks.lanes import InterruptedJobError
from tasks.results import DirectionResult
from tasks.shipping import receive_plan
from tasks.sweep_run import SweepRun
from tasks.tracking import tracking_in
from tasks.workspace import Workspace

_SECONDS_TO_LINGER = 10  # a turn that comes up soon then finds warm lanes


@flow(name="shift", flow_run_name="{sweep} shift", persist_result=False)
def shift_flow(sweep: str, record: str, attempt: str) -> None:
    """One worker's part in a sweep. Sweeps start these themselves."""
    workspace = Workspace.open()
    stored = tracking_in(workspace).record(record)
    run = SweepRun(workspace, receive_plan(stored), stored, attempt)
    with suppress(InterruptedJobError), run.working():
        take_turns(run, _SECONDS_TO_LINGER)
    remove(mirror(workspace) / "runs")


def take_turns(run: SweepRun, linger: float = 0) -> None:
    busy_at = time.monotonic()
    while True:
        run.require_not_cancelled()
        if found := run.board.take_turn(run.lanes.usual_number if run.config.total.is_set else 1):
            _take_turn(run, *found)
            busy_at = time.monotonic()
        elif time.monotonic() - busy_at >= linger or run.board.is_finished():
            return
        else:
            time.sleep(0.3)


def _take_turn(run: SweepRun, direction: str, turn: Turn) -> None:
    """A direction that breaks fails alone. A full disk or a cancellation stops them all."""
    current_turn.set((run, turn))
    try:
        direction_flow(run.config.name, direction)
        return
    except Exception as error:
        run.workspace.require_room(error)
        run.require_not_cancelled()
        run.renew_lanes()
        result = DirectionResult(reason=str(error), error="input" if isinstance(error, InputError) else "failure")
        if isinstance(error, NoModelError):
            result.trials, result.error = error.counts, "input" if error.bad_input else "failure"
        elif not isinstance(error, InputError):
            get_run_logger().exception(f"{direction} failed")
            result.reason = f"{type(error).__name__}: {error}"
        if turn.role == "assist":  # this machine's trials go to the leader once the shift has ended
            run.board.close_to_help(direction)
            raise
    champion = tracking_in(run.workspace).catalogue.champion(Direction(*direction.split("-")))
    result.version = champion.version if champion else None
    announce_failure("direction", run.config.name, direction, result.reason)
    get_run_logger().error(f"{direction}: {result.reason}")
    run.board.conclude(direction, result)
