"""Champions in MLflow's model registry, and the history of decisions about them.

A decision is a run in one experiment. It is stored first, then the alias moves, then the run is closed,
so whoever next takes the direction's lock can complete a decision that a crash cut short.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from pydantic import BaseModel, Field

from nmt_core.bundle import Bundle
from nmt_core.config import Objective
from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from nmt_core.schema import flatten
from tasks.config import Promotion
from tasks.gate import Evidence
from tasks.tracking import Record, Tracking, pages, patiently

ALIAS = "champion"
DECISIONS = "(promotions)"  # no sweep can have this name
_PREFIX = "nmtsweep-"


class Decision(BaseModel):
    direction: str
    action: Literal["promoted", "rejected", "would promote", "rolled back"]
    reason: str
    version: int | None
    """The champion after this decision."""
    previous_version: int | None
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    sweep: str | None = None
    model: str | None = None
    """The challenger."""
    contest: str | None = None
    """A digest of challenger, champion, gate and policy."""
    gate_run: str | None = None
    """The MLflow run that holds the gate set."""
    policy: Promotion | None = None
    objective: Objective = "bleu"
    evidence: Evidence | None = None

    @property
    def promoted(self) -> bool:
        return self.action == "promoted"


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


class Registry:
    def __init__(self, tracking: Tracking) -> None:
        self.tracking, self._client = tracking, tracking.client

    @cached_property
    def _experiment(self) -> str:
        return self.tracking.experiment(DECISIONS, kind="decisions")

    def champion(self, direction: Direction) -> Champion | None:
        try:
            return _as_champion(self._client.get_model_version_by_alias(model_name(direction), ALIAS))
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            return None

    def require_champion(self, direction: Direction) -> Champion:
        if champion := self.champion(direction):
            return champion
        served = ", ".join(list(self.champions())[:20]) or "none"
        raise InputError(
            f"{direction} has no champion in {self.tracking.workspace.home} (directions with one: {served}). "
            "Run a sweep for it, or set NMTSWEEP_HOME."
        )

    def _aliased(self) -> dict[str, int]:
        """The champion's version, by the name of each model that has one."""
        models = pages(self._client.search_registered_models, filter_string=f"name LIKE '{_PREFIX}%'", max_results=1000)
        return {model.name: int(model.aliases[ALIAS]) for model in models if ALIAS in model.aliases}

    def served(self) -> list[Direction]:
        return [Direction.parse(name.removeprefix(_PREFIX)) for name in self._aliased()]

    def champions(self) -> dict[str, Champion]:
        serving = self._aliased().items()
        return {
            version.name.removeprefix(_PREFIX): _as_champion(version)
            for version in sorted(self.versions(), key=lambda version: version.name)
            if (version.name, int(version.version)) in serving
        }

    def versions(self, direction: Direction | None = None) -> Iterator[ModelVersion]:
        names = f"name = '{model_name(direction)}'" if direction else f"name LIKE '{_PREFIX}%'"
        return pages(self._client.search_model_versions, filter_string=names)

    def bundle(self, champion: Champion) -> Bundle:
        return self.tracking.bundle(champion.uri)

    def history(self, direction: Direction) -> list[Decision]:
        """Oldest first."""
        runs = self.tracking.runs(self._experiment, direction=str(direction), kind="decision")
        ordered = sorted(runs, key=lambda run: int(run.data.tags["number"]))
        return [Decision.model_validate_json(run.data.tags["decision"]) for run in ordered]

    @contextmanager
    def locked(self, direction: Direction) -> Iterator[None]:
        """MLflow cannot compare and set an alias, so reading, deciding and moving it happen in here."""
        with self.tracking.workspace.lock(f"promotion-{direction}"):
            for run in list(self.tracking.runs(self._experiment, "RUNNING", direction=str(direction))):
                record = Record(self.tracking, run)
                if "decision" in run.data.tags:
                    self._carry_out(Decision.model_validate_json(run.data.tags["decision"]), record)
                else:
                    record.end("KILLED")
            yield

    def register(self, direction: Direction, bundle: Bundle, holder: Record | None) -> int:
        """The version that is this bundle, made if there is none. `holder` is a run that has the model."""
        for version in self.versions(direction):
            if version.tags.get("digest") == bundle.digest:
                return int(version.version)
        if holder is None:
            tags = {"direction": str(direction), "kind": "import"}
            holder = self.tracking.start(self._experiment, f"{direction} import", tags)
            holder.log_model(bundle)
            holder.end()
        name = model_name(direction)
        if not self._client.search_registered_models(f"name = '{name}'"):
            patiently(self._client.create_registered_model, name, description=f"Translates {direction}.")
        source = f"{holder.run.info.artifact_uri}/model"
        tags = {"digest": bundle.digest, "weights": bundle.weights_digest}
        return int(patiently(self._client.create_model_version, name, source, holder.id, tags).version)

    def commit(self, decision: Decision) -> Decision:
        """Record a decision and act on it. The caller holds the lock."""
        tags = {
            "direction": decision.direction,
            "kind": "decision",
            "number": str(len(self.history(Direction.parse(decision.direction)))),
            "decision": decision.model_dump_json(),
            "mlflow.note.content": decision.reason,
        }
        name = f"{decision.direction} {decision.action}"
        self._carry_out(decision, self.tracking.start(self._experiment, name, tags))
        return decision

    def _carry_out(self, decision: Decision, record: Record) -> None:
        name = model_name(decision.direction)
        evidence = flatten(decision.evidence.model_dump(exclude_none=True)) if decision.evidence else {}
        if decision.promoted:
            tags = {**evidence, "sweep": decision.sweep or "", "replaced": decision.previous_version or ""}
            for key, value in tags.items():
                patiently(self._client.set_model_version_tag, name, str(decision.version), key, str(value))
            patiently(self._client.update_model_version, name, str(decision.version), decision.reason)
        if decision.version != decision.previous_version:
            patiently(self._client.set_registered_model_alias, name, ALIAS, str(decision.version))
        record.log({key: value for key, value in evidence.items() if isinstance(value, float)})
        record.end()


def _as_champion(version: ModelVersion) -> Champion:
    return Champion(
        version=version.version,
        uri=f"models:/{version.name}/{version.version}",
        run_id=version.run_id or "",
        since=datetime.fromtimestamp((version.last_updated_timestamp or version.creation_timestamp) / 1000, UTC),
        tags=version.tags,
        gate_bleu=version.tags.get("challenger_bleu"),
        sweep=version.tags.get("sweep") or None,
    )
