"""The record in MLflow: runs, their metrics and their models."""

import json
import logging
import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlencode, urlsplit

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Experiment, InputTag, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from nmt_core.bundle import MANIFEST, Bundle
from nmt_core.data.prepared import Summary
from nmt_core.errors import InputError
from nmt_core.evaluation import Evaluation
from nmt_core.files import remove, staged
from tasks.sqlite import database_url, ensure_database
from tasks.workspace import Workspace

T = TypeVar("T")
MODEL = "model"
DEFAULT_PORT = 5000
_CORE_REQUIREMENTS = ("mlflow", "torch", "numba", "sentencepiece", "sentencex", "regex", "safetensors", "pydantic")
_LOCKED_ATTEMPTS = 6  # MLflow itself waits 20 s for each


def pages(fetch: Callable[..., PagedList[T]], **arguments: Any) -> Iterator[T]:
    token = None
    while True:
        page = fetch(page_token=token, **arguments)
        yield from page
        if not (token := page.token):
            return


def patiently(call: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    """Make an MLflow call, again and again while its database is locked."""
    for _ in range(_LOCKED_ATTEMPTS - 1):
        try:
            return call(*arguments, **keywords)
        except MlflowException as error:
            if "database is locked" not in str(error):
                raise
            time.sleep(1)
    return call(*arguments, **keywords)


class Tracking:
    def __init__(self, workspace: Workspace) -> None:
        logging.getLogger("alembic").setLevel(logging.WARNING)
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # it logs what it then raises
        self.workspace, self.artifact_root = workspace, (workspace.home / "artifacts").as_uri()
        database = ensure_database(
            workspace, "mlflow.db", lambda url: SqlAlchemyStore(url, self.artifact_root).engine.dispose()
        )
        _follow_move(database, self.artifact_root)
        self.uri = database_url(database)
        # Otherwise the client makes an empty ./mlruns wherever the command runs.
        SqlAlchemyStore(self.uri, self.artifact_root)
        self.client = MlflowClient(self.uri, self.uri)

    def experiment(self, name: str, kind: str = "sweep") -> str:
        with self.workspace.lock("experiments"):
            if (found := self.client.get_experiment_by_name(name)) is None:
                tags = {"mlflow.experimentKind": "custom_model_development", "kind": kind}
                return patiently(self.client.create_experiment, name, f"{self.artifact_root}/{quote(name)}", tags)
            if found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            return found.experiment_id

    def experiments(self) -> list[Experiment]:
        """Those of sweeps."""
        return list(pages(self.client.search_experiments, filter_string="tags.kind = 'sweep'"))

    def runs(self, experiment: str, status: str | None = None, **tags: str) -> Iterator[Run]:
        """Newest first."""
        terms = [f"tags.`{key}` = '{value}'" for key, value in tags.items()]
        terms += [f"attributes.status = '{status}'"] * bool(status)
        return pages(self.client.search_runs, experiment_ids=[experiment], filter_string=" AND ".join(terms))

    def start(
        self, experiment: str, name: str, tags: Mapping[str, str], key: str | None = None, is_new: bool = False
    ) -> "Record":
        """Start a run, or reopen the one with this `key`. `is_new` spares the search for it."""
        if key and not is_new and (found := next(self.runs(experiment, key=key), None)):
            patiently(self.client.update_run, found.info.run_id, "RUNNING")
            return Record(self, found)
        all_tags = {**tags, **({"key": key} if key else {})}
        return Record(self, patiently(self.client.create_run, experiment, tags=all_tags, run_name=name))

    def record(self, run_id: str) -> "Record":
        return Record(self, self.client.get_run(run_id))

    def bundle(self, uri: str) -> Bundle:
        """The bundle inside the MLflow model at a runs:/ or models:/ URI."""
        try:
            if run := re.fullmatch(rf"runs:/(\w+)/{MODEL}/?", uri):
                return self.record(run[1]).bundle()
            if aliased := re.fullmatch(r"models:/([^/@]+)@([^/]+)", uri):
                return _bundle_in(_path_of(self.client.get_model_version_by_alias(*aliased.groups()).source))
            if numbered := re.fullmatch(r"models:/([^/@]+)/(\d+)", uri):
                return _bundle_in(_path_of(self.client.get_model_version(*numbered.groups()).source))
        except MlflowException as error:
            raise InputError(f"{uri} is not in the workspace {self.workspace.home}: {error}") from None
        raise InputError(f"{uri}: write models:/NAME/VERSION, models:/NAME@ALIAS or runs:/RUN_ID/{MODEL}.")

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
        self.folder = _path_of(run.info.artifact_uri)
        self._writer = ThreadPoolExecutor(1)
        self._writes: list[Future[Any]] = []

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
        now = time.time_ns() // 1_000_000
        self._later(
            self._client.log_batch,
            [Metric(key, value, now, step) for key, value in metrics.items()],
            [Param(key, str(value)) for key, value in params.items() if key not in self.run.data.params],
            [RunTag(key, str(value)) for key, value in tags.items()],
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
        self._later(self._client.log_inputs, [DatasetInput(dataset, [context])])
        self.log(params={"data_digest": summary.digest})

    def log_text(self, name: str, text: str) -> None:
        with staged(self.folder / name) as draft:
            draft.write_text(text, encoding="utf-8")

    def log_table(self, name: str, columns: list[str], rows: list[Any]) -> None:
        """In the form that MLflow's UI shows as a table, and compares across runs."""
        self.log_text(name, json.dumps({"columns": columns, "data": rows}, ensure_ascii=False))
        self.log(tags={"mlflow.loggedArtifacts": json.dumps([{"path": name, "type": "table"}])})

    def log_model(self, bundle: Bundle) -> None:
        import mlflow.pyfunc

        for earlier in self.folder.glob(f"*{MODEL}*"):  # what a killed attempt left, whole or not
            remove(earlier)
        with staged(self.folder / MODEL) as draft:
            mlflow.pyfunc.save_model(
                draft,
                loader_module="nmtsweep.pyfunc",
                data_path=bundle.folder,
                pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _CORE_REQUIREMENTS],
            )

    @property
    def model_uri(self) -> str:
        return f"runs:/{self.id}/{MODEL}"

    def has_model(self) -> bool:
        return (self.folder / MODEL).exists()

    def free_model(self) -> None:
        doomed = (self.folder / MODEL).replace(self.folder / ".freed")  # so that no half of a model is left
        remove(doomed)
        patiently(self._client.set_tag, self.id, "weights", "freed by gc")

    def bundle(self) -> Bundle:
        return _bundle_in(self.folder / MODEL)

    def end(self, status: str = "FINISHED") -> None:
        """Wait until all that was logged is stored, and close the run."""
        self._writer.shutdown()
        for write in self._writes:
            write.result()
        patiently(self._client.set_terminated, self.id, status)

    def _later(self, write: Callable[..., Any], *arguments: Any) -> None:
        self._writes.append(self._writer.submit(patiently, write, self.id, *arguments))


def _path_of(artifact_uri: str | None) -> Path:
    return Path(unquote(urlsplit(artifact_uri or "").path))


def _bundle_in(model: Path) -> Bundle:
    if not model.exists():
        raise InputError(f"there is no model at {model}: its run was pruned or failed, or gc freed it.")
    return Bundle.open(next(model.glob(f"data/*/{MANIFEST}"), model / MANIFEST).parent)


def _follow_move(database: Path, artifact_root: str) -> None:
    """MLflow stores absolute paths. Mend them in a moved workspace, and keep a copy off its original."""
    with closing(sqlite3.connect(database, timeout=120)) as connection, connection:
        (default,) = connection.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
        if (old_root := default.removesuffix("/0")) != artifact_root:
            for table, column in (
                ("experiments", "artifact_location"),
                ("runs", "artifact_uri"),
                ("model_versions", "source"),
                ("model_versions", "storage_location"),
            ):
                connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old_root, artifact_root))
