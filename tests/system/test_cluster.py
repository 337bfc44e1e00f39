"""A shared installation: a real PostgreSQL, a head, two workers and a client, each with a folder of its own."""

import json
import signal
import sys
from contextlib import ExitStack, closing

import psycopg
import pytest

from benchmarks.postgres import postgres, postgres_programs
from tests.project import Project, wait_for

LEASE_SECONDS = 15
LONG = {"train.max_updates": 300, "train.validations": 10, "train.patience": 10}


@pytest.fixture(scope="module")
def database():
    with postgres(postgres_programs() or pytest.skip("needs PostgreSQL's server")) as url:
        yield url


@pytest.fixture
def machine(database, tmp_path, corpus):
    with ExitStack() as stack:

        def make(name):
            project = stack.enter_context(closing(Project(tmp_path / name, corpus)))
            project.env |= {"NMTSWEEP_DATABASE_URL": database, "NMTSWEEP_LEASE_SECONDS": str(LEASE_SECONDS)}
            project.env["OMP_NUM_THREADS"] = "1"
            return project

        yield make


def query(database, store, sql):
    with psycopg.connect(f"{database}_{store}") as connection:
        return connection.execute(sql).fetchall()


def test_a_killed_workers_trial_goes_to_the_other_and_a_third_machine_loads_the_champion(machine, database):
    head, first, second, client, reader = map(machine, ("head", "first", "second", "client", "reader"))
    assert "Run `nmtsweep up`" in first.run("worker", status=2).stderr
    up = head.start("up", "--prefect-port", 0, "--mlflow-port", 0)
    assert "Prefect" in up.stdout.readline(), up.stderr.read()
    first.start("worker")
    sweep = client.start("sweep", client.write_sweep(fixed=LONG, budget={"trials": 6}), "--json")
    wait_for(lambda: first.has("scratch/**/checkpoint.safetensors") or sweep.poll() is not None)
    second.start("worker")
    wait_for(lambda: second.has("scratch/**/checkpoint.safetensors") or sweep.poll() is not None)
    assert first.kill(), "the leader of the direction"

    result = json.loads(client.finish(sweep).stdout)["directions"]["en-de"]
    assert result["promoted"] and result["trials"]["complete"] + result["trials"]["pruned"] == 6
    training = "FROM trials JOIN studies USING (study_id) WHERE study_name LIKE '%/train'"
    assert query(database, "optuna", f"SELECT count(*) {training}") == [(6,)]
    runs = "SELECT status FROM runs JOIN tags USING (run_uuid) WHERE key = 'kind' AND value = 'train'"
    assert query(database, "mlflow", runs).count(("FINISHED",)) == 6
    assert query(database, "mlflow", "SELECT name FROM runs WHERE status = 'RUNNING'") == []
    unfinished = "SELECT name FROM flow_run WHERE state_type IN ('RUNNING', 'PENDING', 'SCHEDULED')"
    assert query(database, "prefect", unfinished) == []
    assert not client.has("**/weights.safetensors") and head.has("shared-artifacts/**/weights.safetensors")

    scores = reader.json("evaluate", "en-de", "--data", "corpus/generated-test.{lang}")
    assert scores["bleu"] == pytest.approx(result["test_bleu"])
    password = database.split(":")[2].partition("@")[0]
    assert [one.files_containing(password) for one in (head, second, client, reader)] == [[]] * 4


HOLDER = """
from tasks.studies import studies_in
from tasks.workspace import Workspace

workspace = Workspace.open()
study = studies_in(workspace).open("late")
with workspace.claim("owner:me"), workspace.claim("promotion-en-de"):
    trial = study.ask()
    trial.set_user_attr("owner", "me")
    input("holding\\n")
    try:
        study.tell(trial, 1.0)
    except Exception as error:
        print(error)
"""


def test_a_frozen_worker_loses_its_locks_and_cannot_write_when_it_wakes(machine, database, monkeypatch):
    from tasks.studies import studies_in, trials
    from tasks.workspace import Workspace

    late = machine("late")
    late.env["NMTSWEEP_LEASE_SECONDS"] = "3"
    holder = late.start("-P", "-c", HOLDER, program=[sys.executable])
    assert holder.stdout.readline() == "holding\n", holder.stderr.read()
    monkeypatch.setenv("NMTSWEEP_DATABASE_URL", database)
    workspace = Workspace.open()
    with (study := studies_in(workspace).open("late")).locked():
        assert workspace.is_claimed("promotion-en-de") and trials(study)[0].state.name == "RUNNING"

    holder.send_signal(signal.SIGSTOP)
    wait_for(lambda: not workspace.is_claimed("promotion-en-de"))
    with study.locked():
        taken_over = study.ask()
    holder.send_signal(signal.SIGCONT)
    assert "lost its connection" in late.finish(holder, stdin="\n").stdout
    assert study.tell(taken_over, 2.0).number == 0
    study.refresh()
    assert [trial.value for trial in trials(study)] == [2.0]
