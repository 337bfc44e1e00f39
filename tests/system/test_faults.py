"""Things that break in the middle of a sweep."""

import json
import signal
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from tests.project import NMTSWEEP, Project, wait_for

CHECKPOINT = "scratch/**/checkpoint.safetensors"
LONG = {"train.max_updates": 600, "train.validations": 20, "train.patience": 20}
DIVERGING = 1e30


def test_a_diverged_trial_and_a_broken_direction_each_fail_alone(project):
    (project.folder / "corpus/generated-train.es").write_text("una sola línea\n")
    space = {"transformer": {"train.learning_rate": 0.02}, "lstm": {"train.learning_rate": DIVERGING}}
    file = project.write_sweep(directions=["en-es", "en-de"], space=space, budget={"trials": 5})
    broken, sound = project.json("sweep", file, status=2)["directions"].values()
    assert "generated-train.es has 1" in broken["reason"]
    assert sound["promoted"] and sound["trials"]["failed"] and sum(sound["trials"].values()) == 5
    outcomes = project.query("mlflow.db", "SELECT value FROM tags WHERE key = 'outcome' AND value LIKE 'failed%'")
    assert ["diverged" in outcome for (outcome,) in outcomes] == [True] * sound["trials"]["failed"]
    events = {event for (event,) in project.prefect("SELECT event FROM events")}
    assert {"nmtsweep.trial.failed", "nmtsweep.direction.failed"} <= events
    assert project.still_running() == []


def test_a_sweep_in_which_every_trial_fails_stops_early_and_says_why(project):
    file = project.write_sweep(fixed={"train.learning_rate": DIVERGING}, budget={"trials": 50})
    result = project.sweep(file, status=1)
    assert "diverged" in result["reason"]
    assert 5 <= result["trials"]["failed"] == len(project.trials()) <= 7
    assert project.still_running() == []


def test_a_trial_whose_process_keeps_dying_fails_alone(project):
    """As when the system kills it for its memory."""
    project.env["OMP_NUM_THREADS"] = "1"
    sweep = project.start("sweep", project.write_sweep(fixed=LONG), "--json")
    wait_for(lambda: project.has(CHECKPOINT))
    killed = set()
    while len(killed) < 3:
        killed.update(process.pid for process in wait_for(lambda: project.kill("lane_host")))
    result = json.loads(project.finish(sweep).stdout)["directions"]["en-de"]
    assert (result["trials"]["failed"], result["trials"]["complete"], result["promoted"]) == (1, 1, True)


def test_ctrl_c_stops_everything_and_the_trial_resumes_to_the_same_model(
    project, tmp_path_factory, corpus, blank_workspace
):
    options = {"fixed": LONG, "budget": {"trials": 1}}
    with closing(Project(tmp_path_factory.mktemp("calm"), corpus, blank_workspace)) as calm:
        for own in (project, calm):
            own.env["OMP_NUM_THREADS"] = "1"
        undisturbed, sweep = (own.start("sweep", own.write_sweep(**options)) for own in (calm, project))
        wait_for(lambda: project.has(CHECKPOINT))
        sweep.send_signal(signal.SIGINT)
        assert "interrupted" in project.finish(sweep, status=1).stderr
        assert project.processes() == project.still_running() == []
        assert "resumed at update" in project.run("sweep", "quick.yaml").stderr
        calm.finish(undisturbed)
        ours, theirs = (own.has("artifacts/**/weights.safetensors").read_bytes() for own in (project, calm))
        assert ours == theirs
    assert len(project.runs("train")) == 1
    steps = project.query("mlflow.db", "SELECT step FROM metrics WHERE key = 'curve/dev_bleu' ORDER BY step")
    assert steps == [(step,) for step in range(30, 601, 30)]


def test_training_goes_on_while_mlflow_is_locked(project):
    project.env["OMP_NUM_THREADS"] = "1"
    fixed = {**LONG, "train.max_updates": 1000, "train.validations": 50, "train.patience": 50}
    sweep = project.start("sweep", project.write_sweep(fixed=fixed, budget={"trials": 1}))
    wait_for(lambda: project.has(CHECKPOINT))

    def validations():
        return len(project.query("optuna.db", "SELECT step FROM trial_intermediate_values"))

    with closing(sqlite3.connect(project.home / "mlflow.db", timeout=60)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        before = validations()
        time.sleep(10)
        assert validations() > before + 2
    project.finish(sweep)
    assert len(project.query("mlflow.db", "SELECT step FROM metrics WHERE key = 'curve/dev_bleu'")) == 50


def test_the_same_sweep_started_twice_at_once_runs_once(project):
    sweeps = [project.start("sweep", project.write_sweep(), "--json") for _ in range(2)]
    first, second = (json.loads(project.finish(sweep).stdout) for sweep in sweeps)
    assert first == second
    assert len(project.trials()) == len(project.runs("train")) == 2
    assert len(project.runs("decision")) == 1
    assert project.still_running() == []


def test_a_full_disk_is_named_and_the_sweep_resumes_once_there_is_room(project):
    """The workspace is a small file system in a mount namespace, which one long-lived shell holds."""
    script = "mv .nmtsweep saved && mkdir .nmtsweep && mount -t tmpfs -o size=128m none .nmtsweep && "
    script += "cp -a saved/. .nmtsweep && echo mounted && read line"
    holder = project.start(script, program=["unshare", "--map-root-user", "--mount", "sh", "-c"])
    assert holder.stdout.readline() == "mounted\n", holder.stderr.read()
    enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials", "--wd"]
    inside = Path(f"/proc/{holder.pid}/root{project.home}")

    file = project.write_sweep(fixed=LONG)
    sweep = project.start("sweep", file, program=[*enter, NMTSWEEP])
    wait_for(lambda: list(inside.glob(CHECKPOINT)))
    with (inside / "filler").open("wb", buffering=0) as filler:
        while sweep.poll() is None:
            with suppress(OSError):
                filler.write(bytes(2**27))
            time.sleep(0.05)
    assert "the disk is full" in project.finish(sweep, status=1).stderr.splitlines()[-1]
    (inside / "filler").unlink()
    result = json.loads(project.run("sweep", file, "--json", program=[*enter, NMTSWEEP]).stdout)["directions"]["en-de"]
    assert (result["trials"]["failed"], sum(result["trials"].values()), result["promoted"]) == (0, 2, True)


def test_a_trial_that_falls_far_behind_is_pruned(project):
    project.env["OMP_NUM_THREADS"] = "1"  # one lane, so that the default finishes first
    space = {"transformer": {"train.learning_rate": 0.02}, "lstm": {"train.learning_rate": 1e-5}}
    result = project.sweep(project.write_sweep(fixed={"train.max_updates": 160}, space=space))
    assert result["trials"] == {"complete": 1, "pruned": 1, "failed": 0, "running": 0}
