"""Where each direction of a running sweep stands, in a table that all its machines share.

It lasts for one attempt. What was done before is found again in Optuna and MLflow.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

from sqlalchemy import Column, Engine, Integer, MetaData, String, Table, Text, create_engine, select

from tasks.agenda import Standing, Turn, next_turn
from tasks.config import SweepConfig
from tasks.databases import engine_options, ensure_database
from tasks.results import DirectionResult
from tasks.workspace import Workspace

_ROWS = Table(
    "board",
    MetaData(),
    Column("sweep", String, primary_key=True),
    Column("direction", String, primary_key=True),
    Column("attempt", String),
    Column("place", Integer),
    Column("standing", Text),
    Column("result", Text),
)


def owner_label(flow_run_id: object) -> str:
    """A flow run claims this for as long as it works, so anyone can tell that it is gone."""
    return f"owner:{flow_run_id}"


@cache
def _engine(workspace: Workspace) -> Engine:
    def create_table(url: str) -> None:
        _ROWS.metadata.create_all(engine := create_engine(url))
        engine.dispose()

    return create_engine(ensure_database(workspace, "board", create_table), **engine_options(workspace))


class Board:
    def __init__(self, workspace: Workspace, config: SweepConfig, attempt: str, owner: str) -> None:
        self._workspace = workspace
        self._config = config
        self._attempt = attempt
        self._owner = owner
        self._engine = _engine(workspace)
        self._ours = (_ROWS.c.sweep == config.name) & (_ROWS.c.attempt == attempt)

    def post(self, standings: Mapping[str, Standing]) -> None:
        sweep = {"sweep": self._config.name, "attempt": self._attempt}
        rows = [
            {**sweep, "direction": direction, "place": place, "standing": standing.model_dump_json()}
            for place, (direction, standing) in enumerate(standings.items())
        ]
        with self._engine.begin() as connection:
            connection.execute(_ROWS.delete().where(_ROWS.c.sweep == self._config.name))
            connection.execute(_ROWS.insert(), rows)

    def standings(self, direction: str | None = None) -> dict[str, Standing]:
        """A lost machine's directions are free."""
        standings = {
            name: Standing.model_validate_json(text) for name, text in self._read("standing", direction).items()
        }
        for one in standings.values():
            if one.owner not in (None, self._owner) and not self._workspace.is_claimed(owner_label(one.owner)):
                one.owner, one.quota, one.stage = None, 0, "new"
        return standings

    def standing(self, direction: str) -> Standing:
        return self.standings(direction)[direction]

    def results(self, direction: str | None = None) -> dict[str, DirectionResult]:
        return {
            name: DirectionResult.model_validate_json(text) for name, text in self._read("result", direction).items()
        }

    def is_finished(self) -> bool:
        return all(standing.stage == "done" for standing in self.standings().values())

    def take_turn(self, lanes: int) -> tuple[str, Turn] | None:
        with self._claim():
            standings = self.standings()
            if (found := next_turn(standings, self._config.total, lanes)) and found[1].role != "assist":
                taken = standings[found[0]].model_copy(update={"owner": self._owner, "quota": found[1].quota or 0})
                self._write(found[0], standing=taken.model_dump_json())
            return found

    def change(self, direction: str, **fields: Any) -> None:
        with self._claim():
            for standing in self.standings(direction).values():
                self._write(direction, standing=standing.model_copy(update=fields).model_dump_json())

    def close_to_help(self, direction: str) -> None:
        with self._claim():
            if any(standing.stage == "open" for standing in self.standings(direction).values()):
                self.change(direction, stage="closed")

    def conclude(self, direction: str, result: DirectionResult) -> None:
        self._write(direction, result=result.model_dump_json())
        self.change(direction, stage="done", owner=None, quota=0, trials=result.trials.ended)

    def _claim(self) -> Any:
        return self._workspace.claim(f"board:{self._config.name}")

    def _read(self, column: str, direction: str | None) -> dict[str, str]:
        query = select(_ROWS.c.direction, _ROWS.c[column]).where(self._ours).order_by(_ROWS.c.place)
        with self._engine.connect() as connection:
            rows = connection.execute(query.where(_ROWS.c.direction == direction) if direction else query)
            return {name: text for name, text in rows if text}

    def _write(self, direction: str, **values: str) -> None:
        with self._engine.begin() as connection:
            connection.execute(_ROWS.update().where(self._ours & (_ROWS.c.direction == direction)).values(values))
