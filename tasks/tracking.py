"""The record in MLflow: runs, their metrics and their models."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import starmap
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Experiment, InputTag, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from sqlalchemy.exc import IntegrityError

from nmt_core.bundle import Bundle
from nmt_core.data.prepared import Summary
from nmt_core.evaluation import Evaluation
from nmt_core.files import value_digest
from tasks.artifacts import MODEL, artifacts_at
from tasks.catalogue import artifact_root, catalogue_in
from tasks.databases import ensure_database
from tasks.model_files import write_model_files
from tasks.workspace import Workspace

T = TypeVar("T")
DEFAULT_PORT = 5000
_SECONDS_BETWEEN_WRITES = 2
_LOCKED_ATTEMPTS = 6  # MLflow itself waits 20 s for each


def pages(fetch: Callable[..., PagedList[T]], **arguments: Any) -> Iterator[T]:
    token = None
    while True:
        page = fetch(page_token=token, **arguments)
        yield from page
        if not (token := page.token):
            return


def patiently(call: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    """Make an MLflow call, and again if its database was locked, or a rival added the row that it found missing."""
    for _ in range(_LOCKED_ATTEMPTS - 1):
        try:
            return call(*arguments, **keywords)
        except MlflowException as error:
            if "database is locked" in str(error):
                time.sleep(1)
            elif not isinstance(error.__cause__, IntegrityError):
                raise
    return call(*arguments, **keywords)


class Tracking:
    def __init__(self, workspace: Workspace) -> None:
        logging.getLogger("alembic").setLevel(logging.WARNING)
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # it logs what it then raises
        self.workspace = workspace
        self.artifact_root = artifact_root(workspace)
        self.catalogue = catalogue_in(workspace)
        self.uri = ensure_database(
            workspace, "mlflow", lambda url: SqlAlchemyStore(url, self.artifact_root).engine.dispose()
        )
        self.catalogue.follow_move()
        # Otherwise the client makes an empty ./mlruns wherever the command runs.
        SqlAlchemyStore(self.uri, self.artifact_root)
        self.client = MlflowClient(self.uri, self.uri)

    def experiment(self, name: str, kind: str = "sweep") -> str:
        with self.workspace.claim("experiments"):
            if (found := self.client.get_experiment_by_name(name)) is None:
                tags = {"mlflow.experimentKind": "custom_model_development", "kind": kind}
                folder = value_digest(name) if self.workspace.server else quote(name)
                return patiently(self.client.create_experiment, name, f"{self.artifact_root}/{folder}", tags)
            if found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            return found.experiment_id

    def experiments(self) -> list[Experiment]:
        """Those of sweeps."""
        return list(pages(self.client.search_experiments, filter_string="tags.kind = 'sweep'"))

    def runs(self, experiment: str | list[str], status: str | None = None, **tags: str) -> Iterator[Run]:
        """Newest first."""
        terms = [f"tags.`{key}` = '{value}'" for key, value in tags.items()]
        terms += [f"attributes.status = '{status}'"] * bool(status)
        experiments = [experiment] if isinstance(experiment, str) else experiment
        return pages(self.client.search_runs, experiment_ids=experiments, filter_string=" AND ".join(terms))

    def start(
        self, experiment: str, name: str, tags: Mapping[str, str], key: str | None = None, is_new: bool = False
    ) -> "Record":
        """Start a run, or reopen the one with this `key`. `is_new` spares the search for it."""
        if key and not is_new and (found := self.find(experiment, key)):
            patiently(self.client.update_run, found.id, "RUNNING")
            return found
        all_tags = {**tags, **({"key": key} if key else {})}
        return Record(self, patiently(self.client.create_run, experiment, tags=all_tags, run_name=name))

    def find(self, experiment: str, key: str) -> "Record | None":
        return next((Record(self, run) for run in self.runs(experiment, key=key)), None)

    def record(self, run_id: str) -> "Record":
        return Record(self, self.client.get_run(run_id))

    def link(self, route: str, **query: str) -> str:
        """An address in MLflow's UI. Without the query, it opens on its view for generative AI."""
        base = self.workspace.services().get("mlflow", f"http://127.0.0.1:{DEFAULT_PORT}")
        return f"{base}/#/{route}?{urlencode({'workflowType': 'machine_learning', **query})}"


@cache
def tracking_in(workspace: Workspace) -> Tracking:
    return Tracking(workspace)


class Record:
    """One MLflow run. Metrics are written by a thread of its own, so that a busy database delays no one."""

    def __init__(self, tracking: Tracking, run: Run) -> None:
        self._tracking, self._client, self.run = tracking, tracking.client, run
        self.id: str = run.info.run_id
        self.artifacts = artifacts_at(tracking.workspace, run.info.artifact_uri or "")
        self._writer = ThreadPoolExecutor(1)
        self._writes: list[Future[Any]] = []
        self._guard = threading.Lock()
        self._ending = threading.Event()
        self._is_due = False
        self._metrics = list[Metric]()
        self._params = dict[str, str]()
        self._tags = dict[str, str]()

    @property
    def link(self) -> str:
        return self._tracking.link(f"experiments/{self.run.info.experiment_id}/runs/{self.id}")

    def start_child(self, name: str, kind: str, key: str, is_new: bool = False, **tags: str) -> "Record":
        inherited = {key: self.run.data.tags[key] for key in ("sweep", "direction") if key in self.run.data.tags}
        all_tags = {**inherited, **tags, "kind": kind, "mlflow.parentRunId": self.id}
        return self._tracking.start(self.run.info.experiment_id, name, all_tags, key, is_new)

    def log(
        self,
        metrics: Mapping[str, float] = {},
        params: Mapping[str, object] = {},
        tags: Mapping[str, object] = {},
        step: int = 0,
    ) -> None:
        """What is logged within a few seconds goes in one write."""
        now = time.time_ns() // 1_000_000
        with self._guard:
            self._metrics += [Metric(key, value, now, step) for key, value in metrics.items()]
            self._params |= {key: str(value) for key, value in params.items() if key not in self.run.data.params}
            self._tags |= {key: str(value) for key, value in tags.items()}
            if not self._is_due:
                self._is_due = True
                self._writes.append(self._writer.submit(self._write_soon))

    def _write_soon(self) -> None:
        self._ending.wait(_SECONDS_BETWEEN_WRITES)
        with self._guard:
            metrics, params, tags = self._metrics, self._params, self._tags
            self._metrics, self._params, self._tags, self._is_due = [], {}, {}, False
        patiently(
            self._client.log_batch,
            self.id,
            metrics,
            [*starmap(Param, params.items())],
            [*starmap(RunTag, tags.items())],
        )

    def log_evaluation(self, split: str, evaluation: Evaluation) -> None:
        self.log(
            {f"{split}_bleu": evaluation.bleu, f"{split}_chrf": evaluation.chrf},
            tags={"bleu_signature": evaluation.bleu_signature, "chrf_signature": evaluation.chrf_signature},
        )

    def log_dataset(self, summary: Summary, locations: list[str]) -> None:
        source = json.dumps({"uri": ", ".join(locations)})
        dataset = Dataset(str(summary.direction), summary.digest, "local", source, profile=summary.model_dump_json())
        context = InputTag("mlflow.data.context", "training")
        self._writes.append(
            self._writer.submit(patiently, self._client.log_inputs, self.id, [DatasetInput(dataset, [context])])
        )
        self.log(params={"data_digest": summary.digest})

    def log_text(self, name: str, text: str) -> None:
        with self.artifacts.writing(name) as draft:
            draft.write_text(text, encoding="utf-8")

    def log_table(self, name: str, columns: list[str], rows: list[Any]) -> None:
        """In the form that MLflow's UI shows as a table, and compares across runs."""
        self.log_text(name, json.dumps({"columns": columns, "data": rows}, ensure_ascii=False))
        self.log(tags={"mlflow.loggedArtifacts": json.dumps([{"path": name, "type": "table"}])})

    def log_model(self, bundle: Bundle) -> None:
        """A pivot, or a direction of a stored multilingual model, only names the runs that have the weights."""
        refers = all(one.run_id for one in bundle.direct) and (bundle.legs or bundle.manifest.languages)
        with self.artifacts.writing(MODEL) as draft:
            data = write_model_files(draft)
            if refers:
                bundle.refer(data)
                self.log(tags={"members": " ".join(str(one.run_id) for one in bundle.direct)})
            else:
                bundle.copy(data)

    @property
    def model_uri(self) -> str:
        return f"runs:/{self.id}/{MODEL}"

    def has_model(self) -> bool:
        return self.artifacts.has(MODEL)

    def free_model(self) -> None:
        self.artifacts.delete(MODEL)
        patiently(self._client.set_tag, self.id, "weights", "freed by gc")

    def bundle(self) -> Bundle:
        return self._tracking.catalogue.bundle_of_run(self.id)

    def end(self, status: str = "FINISHED") -> None:
        """Wait until all that was logged is stored, and close the run."""
        self._ending.set()
        self._writer.shutdown()
        for write in self._writes:
            write.result()
        patiently(self._client.set_terminated, self.id, status)
