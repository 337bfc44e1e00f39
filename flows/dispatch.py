"""Hands a sweep to a shared installation's workers, and watches it from here."""

import time
from contextlib import closing, suppress
from itertools import count
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import StateType
from prefect.exceptions import ObjectNotFound

from nmt_core.errors import RunError
from tasks.agenda import next_turn
from tasks.announcements import ProgressBar, say
from tasks.board import owner_label
from tasks.lanes import InterruptedJobError
from tasks.shipping import send_plan
from tasks.sweep_run import SweepRun
from tasks.workspace import sweep_label

SHIFT_DEPLOYMENT = "shift/shift"
_SECONDS_BETWEEN_LOOKS = 1
_LOOKS_BETWEEN_ROLL_CALLS = 5  # each asks Prefect about every shift
_FIRST_OFFERS = 4
_MOST_FAILED_SHIFTS = 8  # with no progress between them
_SECONDS_TO_WIND_DOWN = 10


class _Shifts:
    """While there is work, a few shifts wait in the pool. So every free worker joins, and none has to be counted."""

    def __init__(self, run: SweepRun, client: SyncPrefectClient) -> None:
        self._run, self._client = run, client
        self._deployment = client.read_deployment_by_name(SHIFT_DEPLOYMENT).id
        self.states: dict[UUID, StateType | None] = {}
        """Of those that have not ended."""
        self.failures: list[str] = []

    def look(self) -> None:
        for shift in list(self.states):
            state = self._client.read_flow_run(shift).state
            self.states[shift] = state.type if state else None
            if state and state.is_final():
                del self.states[shift]
                if state.is_failed() or state.is_crashed():
                    self.failures.append(state.message or state.type.value)

    @property
    def waiting(self) -> list[UUID]:
        return [shift for shift, state in self.states.items() if state == StateType.SCHEDULED]

    def offer(self) -> None:
        run, waiting = self._run, len(self.waiting)
        parameters = {"sweep": run.config.name, "record": run.record.id, "attempt": run.attempt}
        for _ in range(max(_FIRST_OFFERS, len(self.states) - waiting) - waiting):
            tags = [sweep_label(run.config.name)]
            shift = self._client.create_flow_run_from_deployment(self._deployment, parameters=parameters, tags=tags)
            self.states[shift.id] = StateType.SCHEDULED

    def withdraw(self) -> None:
        if self.waiting:
            self.look()  # a worker may have taken one since
        for shift in self.waiting:
            with suppress(ObjectNotFound):
                self._client.delete_flow_run(shift)
            del self.states[shift]

    def close(self) -> None:
        with suppress(httpx.HTTPError):
            self.withdraw()


def dispatch(run: SweepRun) -> None:
    """Returns when every direction has ended."""
    send_plan(run.workspace, run.record, run.plan)
    say("The sweep is with the workers. Each machine that runs `nmtsweep worker` joins it when it is free.")
    told = set[str]()
    with (
        get_client(sync_client=True) as client,
        closing(_Shifts(run, client)) as shifts,
        closing(ProgressBar(run.config.name)) as bar,
    ):
        for look in count():
            if run.lanes.closed:
                raise InterruptedJobError("the sweep was stopped")
            standings = run.board.standings()
            for direction in [name for name, one in standings.items() if one.stage == "done" and name not in told]:
                say(f"{direction}: {run.board.results(direction)[direction].reason}")
                told.add(direction)
                shifts.failures.clear()
            if len(told) == len(standings):
                break
            if look % _LOOKS_BETWEEN_ROLL_CALLS == 0:
                shifts.look()
            if len(shifts.failures) >= _MOST_FAILED_SHIFTS + len(shifts.states):
                raise RunError(f"the workers keep failing. The last said: {shifts.failures[-1]}")
            if next_turn(standings, run.config.total, lanes=1):
                shifts.offer()
            else:
                shifts.withdraw()
            bar.show(len(told) / len(standings), f"{len(shifts.states) - len(shifts.waiting)} workers")
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        bar.show(1)
        deadline = time.monotonic() + _SECONDS_TO_WIND_DOWN
        while time.monotonic() < deadline and any(run.workspace.is_claimed(owner_label(one)) for one in shifts.states):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
