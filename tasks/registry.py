"""Champions in MLflow's model registry, and the history of decisions about them.

A decision is a run in one experiment. It is stored first, then the alias moves, then the run is closed,
so whoever next takes the direction's lock can complete a decision that a crash cut short.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from mlflow.entities.model_registry import ModelVersion

from nmt_core.bundle import Bundle
from nmt_core.data.direction import Direction
from nmt_core.schema import flatten
from tasks.catalogue import model_name
from tasks.config import Alias
from tasks.decisions import DECISIONS, Decision
from tasks.tracking import Record, Tracking, pages, patiently


class Registry:
    def __init__(self, tracking: Tracking) -> None:
        self.tracking, self.catalogue, self._client = tracking, tracking.catalogue, tracking.client

    @cached_property
    def _experiment(self) -> str:
        return self.tracking.experiment(DECISIONS, kind="decisions")

    def versions(self, direction: Direction | None = None) -> Iterator[ModelVersion]:
        names = f"name = '{model_name(direction)}'" if direction else f"name LIKE '{model_name('%')}'"
        return pages(self._client.search_model_versions, filter_string=names)

    @contextmanager
    def locked(self, direction: Direction) -> Iterator[None]:
        """MLflow cannot compare and set an alias, so reading, deciding and moving it happen in here."""
        with self.tracking.workspace.claim(f"promotion-{direction}"):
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
        legs = " ".join(one.run_id or "" for one in bundle.direct)
        tags = {"digest": bundle.digest, "weights": bundle.weights_digest, "legs": legs}
        return int(patiently(self._client.create_model_version, name, source, holder.id, tags).version)

    def commit(self, decision: Decision) -> Decision:
        """Record a decision and act on it. The caller holds the lock."""
        tags = {
            "direction": decision.direction,
            "kind": "decision",
            "number": str(len(self.catalogue.history(Direction.parse(decision.direction)))),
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
            tags = {
                **evidence,
                "sweep": decision.sweep or "",
                replaced_tag(decision.alias): decision.previous_version or "",
            }
            for key, value in tags.items():
                patiently(self._client.set_model_version_tag, name, str(decision.version), key, str(value))
            patiently(self._client.update_model_version, name, str(decision.version), decision.reason)
        if decision.version != decision.previous_version:
            patiently(self._client.set_registered_model_alias, name, decision.alias, str(decision.version))
        record.log({key: value for key, value in evidence.items() if isinstance(value, float)})
        record.end()


def replaced_tag(alias: Alias) -> str:
    """Names the version that had the alias before."""
    return "replaced" if alias == "champion" else f"replaced.{alias}"
