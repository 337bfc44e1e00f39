import os
import subprocess
import sys

import pytest
import torch
from hypothesis import settings

import tasks  # noqa: F401 (telemetry goes off before any test imports Prefect or MLflow)
from nmt_core.config import RunConfig
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.preparation import prepare
from nmt_core.data.sources import Sources
from nmt_core.training.trainer import Trainer
from nmtsweep.demo_corpus import write_corpus
from tests.helpers import SMALL

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_workspace(tmp_path, monkeypatch):
    """No test touches the workspace or the folder of whoever runs it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NMTSWEEP_HOME", str(tmp_path / "workspace"))
    monkeypatch.setenv("NMTSWEEP_DEVICE", os.environ.get("NMTSWEEP_DEVICE", "cpu"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """The folder of a small generated corpus."""
    folder = tmp_path_factory.mktemp("corpus")
    write_corpus(folder, {"train": 1500, "dev": 40, "gate": 60, "test": 40})
    return folder


@pytest.fixture(scope="session")
def prepared(corpus, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    data = DataConfig(**{split: f"{corpus}/generated-{split}.{{lang}}" for split in ("train", "dev", "gate", "test")})
    return prepare(Sources.locate(data, Direction("en", "de"), cache), cache)


@pytest.fixture(scope="session")
def bundles(prepared, tmp_path_factory):
    """Real en-de models, from nearly useless to good."""
    folder, made = tmp_path_factory.mktemp("bundles"), {}
    for name, own in {
        "weak": {"train.max_updates": 25},
        "fair": {"train.max_updates": 70},
        "good": {"train.max_updates": 250, "model.architecture": "lstm", "model.width": 48},
    }.items():
        trainer = Trainer(prepared, RunConfig.parse(SMALL | own), folder / f"{name}.checkpoint", "cpu")
        trainer.run()
        made[name] = trainer.write_bundle(folder / name)
    return made


@pytest.fixture(scope="session")
def blank_workspace(tmp_path_factory):
    """A workspace to copy, whose three databases are migrated and empty."""
    home = tmp_path_factory.mktemp("blank") / "workspace"
    script = (
        "from nmtsweep.services.prefect_server import prefect_server\n"
        "from tasks.workspace import Workspace\n"
        "with prefect_server(Workspace.open()): pass"
    )
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"NMTSWEEP_HOME": str(home)}, check=True)
    return home
