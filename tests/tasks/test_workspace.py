import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from tasks.studies import count, describe, studies_in
from tasks.tracking import tracking_in
from tasks.workspace import Workspace

WORKER = """
from search_spaces.space import Spaces, plain_defaults
from tasks.studies import ask, studies_in
from tasks.tracking import tracking_in
from tasks.workspace import Workspace

space = Spaces.load("default", {}).train
tracking, study = tracking_in(Workspace.open()), studies_in(Workspace.open()).open("shared")
for _ in range(5):
    with study.locked("me"):
        trial = ask(study, space, plain_defaults, {}, owner="me")
    record = tracking.start(tracking.experiment("shared"), "trial", {})
    record.log({"x": (x := trial.params["train.learning_rate"])})
    record.end()
    study.tell(trial, x)
"""


def test_eight_workers_and_a_reader_on_a_new_workspace_lose_no_trial():
    workers = [subprocess.Popen([sys.executable, "-c", WORKER]) for _ in range(8)]
    workspace = Workspace.open()
    tracking, seen = tracking_in(workspace), [0]
    for worker in workers:
        seen.append(len(list(tracking.runs(tracking.experiment("shared"), "FINISHED"))))
        assert worker.wait() == 0
    assert seen == sorted(seen)
    assert count(studies_in(workspace).open("shared")).complete == 40
    assert len({run.data.metrics["x"] for run in tracking.runs(tracking.experiment("shared"), "FINISHED")}) == 40


def test_runs_that_are_first_to_name_a_dataset_all_record_it(blank_workspace, prepared, tmp_path):
    shutil.copytree(blank_workspace, tmp_path / "workspace")
    tracking = tracking_in(Workspace.open())
    for digest in "abcde":
        records = [tracking.start(tracking.experiment("race"), "trial", {}) for _ in range(6)]
        summary = prepared.summary.model_copy(update={"digest": digest})
        with ThreadPoolExecutor(len(records)) as pool:
            for record in records:
                pool.submit(record.log_dataset, summary, ["corpus"])
        for record in records:
            record.end()
            assert [one.dataset.digest for one in tracking.record(record.id).run.inputs.dataset_inputs] == [digest]


def test_a_study_learns_from_the_most_alike_first(blank_workspace, prepared, tmp_path):
    shutil.copytree(blank_workspace, tmp_path / "workspace")
    studies = studies_in(Workspace.open())
    corpora = [("en-fr", 10**7), ("en-de", 2000), ("en-es", 1000), ("en-de", 1000)]
    for number, (direction, pairs) in enumerate(corpora):
        (study := studies.open(f"study {number}")).tell(study.ask(), number)
        changes = {"direction": Direction.parse(direction), "pairs": {"train": pairs}}
        describe(study, prepared.summary.model_copy(update=changes))
    studies.open("an assemble study")
    assert [past.trials[0].value for past in studies.pasts(study)] == [1, 2, 0]


def test_only_the_owner_can_enter_a_workspace():
    workspace = Workspace.open()
    assert workspace.home.stat().st_mode & 0o077 == workspace.password_file.stat().st_mode & 0o077 == 0


def test_a_newer_workspace_is_refused():
    (Workspace.open().home / "workspace.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="workspace format 99"):
        Workspace.open()


def test_a_concealed_url_expands_to_the_original():
    url = "https://me:hunter2@example.org/get?file=train.{lang}&token=hunter3"
    concealed = Workspace.open().conceal(url)
    assert "hunter" not in concealed
    assert Workspace.open().conceal(concealed) == concealed
    assert os.path.expandvars(concealed) == url


@pytest.mark.parametrize("home", [".nmtsweep", "."])
def test_git_sees_the_users_files_but_not_a_workspace_of_its_own(tmp_path, monkeypatch, home):
    subprocess.run(["git", "init", "--quiet"], check=True)
    (tmp_path / "sweep.yaml").touch()
    monkeypatch.setenv("NMTSWEEP_HOME", home)
    Workspace.open()
    seen = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True).split()
    assert "sweep.yaml" in seen
    assert not [path for path in seen if path.startswith(".nmtsweep")]
