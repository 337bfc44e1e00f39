"""What each format version stored still opens whole."""

import json
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

import nmtsweep
from tests.fixtures.make import interrupted_run
from tests.project import Project

ARCHIVES = sorted(Path(__file__).parents[1].glob("fixtures/*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_there_are_fixtures():
    assert ARCHIVES


def test_every_bundle_and_champion_translates_as_it_did(stored):
    expected = json.loads((stored / "expected.json").read_text())
    assert len(expected) >= 10
    assert {
        model: [source, *nmtsweep.translate(model, [source])] for model, (source, _) in expected.items()
    } == expected


def test_the_checkpoint_resumes(stored):
    trainer = interrupted_run(stored)
    assert trainer.progress.updates == 7
    assert trainer.run() and trainer.progress.updates == 20


def test_its_sweep_finds_its_trials_and_decisions_again(stored, corpus):
    with closing(Project(stored / "project", corpus, stored / "workspace")) as project:
        before = project.trials()
        directions = project.json("sweep", stored / "sweep.yaml")["directions"]
        assert project.trials() == before != []
        assert [result["version"] for result in directions.values()] == [1, 1, 1]
