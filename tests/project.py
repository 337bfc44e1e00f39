"""A user's folder, driven through the real command, with direct looks into the three stores."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import yaml

from tests.helpers import SMALL

NMTSWEEP = str(Path(sys.executable).with_name("nmtsweep"))
QUICK = {key: value for key, value in SMALL.items() if key != "train.learning_rate"} | {"train.max_updates": 60}
SPACE = {"train.learning_rate": {"low": 0.008, "high": 0.03}, "ensemble.size": [1, 2]}


def wait_for(condition, seconds=180, every=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(every)
    return result


class Project:
    def __init__(self, folder, corpus, workspace=None):
        self.folder, self.home = folder, folder / ".nmtsweep"
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(("PREFECT_", "MLFLOW_"))}
        self.env |= {"NMTSWEEP_HOME": str(self.home), "OMP_NUM_THREADS": "2"}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process would compile the product again
        self._started = []
        shutil.copytree(corpus, folder / "corpus")
        if workspace:
            shutil.copytree(workspace, self.home)
        for name in ("tasks", "flows"):
            (folder / f"{name}.py").write_text("raise SystemExit('the user\\'s own module was imported')")

    def write_sweep(self, name="quick", fixed={}, **changes):
        data = {split: f"corpus/generated-{split}.{{lang}}" for split in ("train", "dev", "gate", "test")}
        sweep = {"name": name, "directions": ["en-de"], "data": data, "space": SPACE, "budget": {"trials": 2}}
        (self.folder / f"{name}.yaml").write_text(yaml.safe_dump(sweep | {"fixed": QUICK | fixed} | changes))
        return f"{name}.yaml"

    def start(self, *arguments, program=(NMTSWEEP,)):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*program, *map(str, arguments)]
        command = ["env", "--default-signal=INT", *command]  # a shell's background job would pass on that it ignores it
        process = subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, start_new_session=True, **pipes)
        self._started.append(process)
        return process

    def finish(self, process, status=0, stdin=""):
        stdout, stderr = process.communicate(stdin, timeout=400)
        assert process.returncode == status, stderr
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def run(self, *arguments, status=0, stdin="", **options):
        return self.finish(self.start(*arguments, **options), status, stdin)

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    def sweep(self, *arguments, status=0):
        """The result for en-de."""
        return self.json("sweep", *arguments, status=status)["directions"]["en-de"]

    def processes(self, containing=""):
        """The live processes that this project's commands started, at any depth."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("NMTSWEEP_HOME") == str(self.home) and process.pid != os.getpid()
                if ours and containing in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def kill(self, containing=""):
        victims = self.processes(containing)
        for process in victims:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return victims

    def close(self):
        self.kill()
        for process in self._started:
            process.wait()

    def query(self, database, sql):
        if not (self.home / database).exists():
            return []
        with closing(sqlite3.connect(self.home / database, timeout=60)) as connection:
            return connection.execute(sql).fetchall()

    def trials(self):
        """(study, number, state, BLEU, when it ended) of every training trial."""
        return self.query(
            "optuna.db",
            "SELECT study_name, number, state, value, datetime_complete FROM trials "
            "JOIN studies USING (study_id) LEFT JOIN trial_values USING (trial_id) "
            "WHERE study_name LIKE '%/train' ORDER BY trial_id",
        )

    def runs(self, kind):
        """(id, status) of the MLflow runs of one kind."""
        where = f"WHERE key = 'kind' AND value = '{kind}' ORDER BY start_time"
        return self.query("mlflow.db", f"SELECT run_uuid, status FROM runs JOIN tags USING (run_uuid) {where}")

    def prefect(self, sql):
        return self.query("prefect/prefect.db", sql)

    def still_running(self):
        unfinished = "WHERE state_type IN ('RUNNING', 'PENDING', 'CANCELLING')"
        return [
            *self.query("optuna.db", "SELECT 'Optuna', number FROM trials WHERE state = 'RUNNING'"),
            *self.query("mlflow.db", "SELECT 'MLflow', name FROM runs WHERE status = 'RUNNING'"),
            *self.prefect(f"SELECT 'Prefect flow', name FROM flow_run {unfinished}"),
            *self.prefect(f"SELECT 'Prefect task', name FROM task_run {unfinished}"),
        ]

    def has(self, pattern):
        with suppress(FileNotFoundError):  # a folder went while it was being listed
            return next(self.home.glob(pattern), None)

    def files_containing(self, text):
        files = (path for path in self.home.rglob("*") if path.is_file() and path.parent.name != "secrets")
        return [path for path in files if text.encode() in path.read_bytes()]
