"""Finds champions, decisions and stored models in MLflow's tables.

It only reads, and spares a command the import of MLflow.
"""

import re
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field
from sqlalchemy import create_engine, text

from nmt_core.bundle import MANIFEST, Bundle
from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from tasks.artifacts import MODEL, SERVED, Artifacts, artifacts_at
from tasks.config import Alias
from tasks.databases import database_url, engine_options
from tasks.workspace import Workspace

if TYPE_CHECKING:
    from tasks.decisions import Decision

_PREFIX = "nmtsweep-"
_LOCATIONS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


class Champion(BaseModel):
    version: int
    uri: str
    run_id: str
    since: datetime
    tags: dict[str, str] = Field(exclude=True)
    gate_bleu: float | None
    sweep: str | None


def model_name(direction: Direction | str) -> str:
    return f"{_PREFIX}{direction}"


def artifact_root(workspace: Workspace) -> str:
    return f"{SERVED}/runs" if workspace.server else (workspace.home / "artifacts").as_uri()


class Catalogue:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self._is_open = workspace, False
        self._engine = create_engine(database_url(workspace, "mlflow"), **engine_options(workspace))

    def champions(self, alias: Alias = "champion", direction: Direction | None = None) -> dict[str, Champion]:
        """Of one direction, or of all."""
        where = {"alias": alias, "name": model_name(direction or "%")}
        tags: dict[str, dict[str, str]] = defaultdict(dict)
        joined = "LEFT JOIN model_version_tags t ON t.name = v.name AND t.version = v.version"
        rows = self._rows(
            "SELECT v.name, v.version, v.run_id, v.last_updated_time, t.key, t.value FROM registered_model_aliases a "
            f"JOIN model_versions v ON v.name = a.name AND v.version = a.version {joined} "
            f"WHERE a.alias = :alias AND a.name {'=' if direction else 'LIKE'} :name",
            **where,
        )
        for name, *_, key, value in rows:
            tags[name] |= {key: value} if key else {}
        return {
            name.removeprefix(_PREFIX): Champion(
                version=version,
                uri=f"models:/{name}/{version}",
                run_id=run_id or "",
                since=datetime.fromtimestamp(updated / 1000, UTC),
                tags=tags[name],
                gate_bleu=tags[name].get("challenger_bleu"),
                sweep=tags[name].get("sweep") or None,
            )
            for name, version, run_id, updated in sorted({row[:4] for row in rows})
        }

    def served(self, alias: Alias = "champion") -> list[Direction]:
        query = "SELECT name FROM registered_model_aliases WHERE alias = :alias AND name LIKE :name ORDER BY name"
        return [
            Direction.parse(name.removeprefix(_PREFIX))
            for (name,) in self._rows(query, alias=alias, name=model_name("%"))
        ]

    def champion(self, direction: Direction, alias: Alias = "champion") -> Champion | None:
        return self.champions(alias, direction).get(str(direction))

    def require_champion(self, direction: Direction, alias: Alias = "champion") -> Champion:
        if champion := self.champion(direction, alias):
            return champion
        served = ", ".join(map(str, self.served(alias)[:20])) or "none"
        raise InputError(
            f"{direction} has no {alias}{' model' * (alias != 'champion')} in {self._place} (directions with one: "
            f"{served}). Run a sweep for it, or set NMTSWEEP_HOME."
        )

    def history(self, direction: Direction) -> list["Decision"]:
        """Oldest first."""
        from tasks.decisions import DECISIONS, Decision  # it imports sacreBLEU, which finding a champion does without

        rows = self._rows(
            "SELECT number.value, decision.value FROM experiments JOIN runs USING (experiment_id) "
            "JOIN tags direction ON direction.run_uuid = runs.run_uuid AND direction.key = 'direction' "
            "JOIN tags number ON number.run_uuid = runs.run_uuid AND number.key = 'number' "
            "JOIN tags decision ON decision.run_uuid = runs.run_uuid AND decision.key = 'decision' "
            "WHERE experiments.name = :experiment AND direction.value = :direction",
            experiment=DECISIONS,
            direction=str(direction),
        )
        return [Decision.model_validate_json(written) for _, written in sorted(rows, key=lambda row: int(row[0]))]

    def bundle(self, uri: str) -> Bundle:
        """The bundle inside the MLflow model at a runs:/ or models:/ URI."""
        if run := re.fullmatch(rf"runs:/(\w+)/{MODEL}/?", uri):
            return self.bundle_of_run(run[1])
        if not (named := re.fullmatch(r"models:/([^/@]+)(?:@([^/]+)|/(\d{1,9}))", uri)):
            raise InputError(f"{uri}: write models:/NAME/VERSION, models:/NAME@ALIAS or runs:/RUN_ID/{MODEL}.")
        name, alias, number = named.groups()
        version = (
            "(SELECT version FROM registered_model_aliases WHERE name = :name AND alias = :key)" if alias else ":key"
        )
        query = f"SELECT run_id FROM model_versions WHERE name = :name AND version = {version}"
        for (run_id,) in self._rows(
            f"{query} AND current_stage != 'Deleted_Internal'", name=name, key=alias or int(number)
        ):
            return self.bundle_of_run(run_id)
        raise InputError(f"{uri} is not in {self._place}.")

    def bundle_of_run(self, run_id: str) -> Bundle:
        if not (model := self.artifacts(run_id).fetch(MODEL)).exists():
            raise InputError(f"run {run_id} has no model: it was pruned or failed, or gc freed it.")
        bundle = Bundle.open(bundle_folder(model), self.bundle_of_run)
        return replace(bundle, run_id=bundle.run_id or run_id)

    def artifacts(self, run_id: str) -> Artifacts:
        for (location,) in self._rows("SELECT artifact_uri FROM runs WHERE run_uuid = :run", run=run_id):
            return artifacts_at(self.workspace, location)
        raise InputError(f"run {run_id} is not in {self._place}.")

    def follow_move(self) -> None:
        """MLflow stores absolute paths. Mend them in a moved workspace, and keep a copy off its original."""
        root = artifact_root(self.workspace)
        with self._engine.begin() as connection:
            default = connection.scalar(text("SELECT artifact_location FROM experiments WHERE experiment_id = 0"))
            for table, column in _LOCATIONS if (old := default.removesuffix("/0")) != root else ():
                change = f"UPDATE {table} SET {column} = replace({column}, :old, :new)"
                connection.execute(text(change), {"old": old, "new": root})

    @property
    def _place(self) -> str:
        return "the shared installation" if self.workspace.server else f"the workspace {self.workspace.home}"

    def _rows(self, query: str, **values: object) -> list[Any]:
        if not self._is_open:
            if self.workspace.server:
                self.workspace.services()
            elif not (self.workspace.home / "mlflow.db").exists():
                return []
            self.follow_move()
            self._is_open = True
        with self._engine.connect() as connection:
            return list(connection.execute(text(query), values))


catalogue_in = cache(Catalogue)


def bundle_folder(model: Path) -> Path:
    return next(model.glob(f"data/*/{MANIFEST}"), model / MANIFEST).parent
