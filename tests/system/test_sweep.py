"""One real sweep, looked at through every interface, and then changed in each way that users change one."""

import json
import shutil
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import nmt_core
import nmtsweep
from tasks.models import open_registry
from tasks.tracking import Record
from tests.project import SPACE, Project

SENTENCE = "The man sees the house."
UNPRUNED = {"train.validations": 1}


@pytest.fixture(scope="module")
def original(tmp_path_factory, corpus):
    with closing(Project(tmp_path_factory.mktemp("swept") / "José's 100% folder", corpus)) as project:
        space = {**SPACE, "model.architecture": ["transformer", "lstm"]}
        file = project.write_sweep(fixed=UNPRUNED, directions=["en-de", "es-en"], space=space, budget={"trials": 4})
        project.result = project.json("sweep", file)["directions"]
        project.left_behind = project.processes()
        yield project


@pytest.fixture
def swept(original, tmp_path, corpus, monkeypatch):
    """A copy of that workspace in another folder, which tests may change."""
    with closing(Project(tmp_path, corpus, original.home)) as project:
        shutil.copy(original.folder / "quick.yaml", tmp_path)
        monkeypatch.setenv("NMTSWEEP_HOME", str(project.home))
        yield project


def runs(**tags):
    tracking = open_registry().tracking
    return [Record(tracking, run) for run in tracking.runs(tracking.experiment("quick"), **tags)]


def test_every_direction_ends_with_a_champion_and_nothing_is_left_running(original):
    for result in original.result.values():
        assert (result["promoted"], result["version"]) == (True, 1)
        assert result["trials"] == {"complete": 4, "pruned": 0, "failed": 0, "running": 0}
    assert {direction: one["version"] for direction, one in original.json("champions").items()} == {
        "en-de": 1,
        "es-en": 1,
    }
    assert original.left_behind == original.still_running() == []
    assert {path.name for path in original.folder.iterdir()} == {
        ".nmtsweep",
        "corpus",
        "quick.yaml",
        "tasks.py",
        "flows.py",
    }


def test_prefect_has_every_step_with_its_artifacts_and_events(original):
    assert sorted(original.prefect("SELECT name, state_type FROM flow_run")) == [
        (name, "COMPLETED") for name in ("quick", "quick en-de", "quick es-en")
    ]
    completed = {name for (name,) in original.prefect("SELECT name FROM task_run WHERE state_type = 'COMPLETED'")}
    assert {"prepare en-de", "en-de trial 3", "en-de assemble 0", "evaluate es-en", "promote es-en"} <= completed
    artifacts = set(original.prefect("SELECT key, type FROM artifact"))
    assert {("quick-en-de-leaderboard", "table"), ("en-de-decision", "markdown"), (None, "progress")} <= artifacts
    assert ("quick-en-de-corpus-check", "markdown") in artifacts
    assert len(original.prefect("SELECT id FROM events WHERE event = 'nmtsweep.model.promoted'")) == 2


def test_mlflow_has_every_trial_under_its_direction_and_sweep(swept):
    (sweep,), (direction,) = runs(kind="sweep"), runs(kind="direction", direction="en-de")
    trials, client = runs(kind="train", direction="en-de"), open_registry().tracking.client
    assert direction.run.data.tags["mlflow.parentRunId"] == sweep.id
    assert json.loads(direction.artifacts.fetch("corpus-check.json").read_text())["read"] == 1500
    assert [trial.run.data.tags["mlflow.parentRunId"] for trial in trials] == [direction.id] * 4
    for trial in trials:
        data = trial.run.data
        assert {"model.attention", "model.width", "train.learning_rate", "data_digest"} <= data.params.keys()
        assert {"dev_bleu", "dev_chrf", "tokens_per_second", "sentences_per_second", "megabytes"} <= data.metrics.keys()
        assert "tok:13a" in data.tags["bleu_signature"]
        assert [point.step for point in client.get_metric_history(trial.id, "curve/dev_loss")] == [60]
        assert trial.run.inputs.dataset_inputs[0].dataset.digest == data.params["data_digest"]
        assert len(json.loads(trial.artifacts.fetch("samples.json").read_text())["data"]) == 20
        rescored = nmtsweep.evaluate(trial.model_uri, "corpus/generated-dev.{lang}")
        assert rescored.bleu == pytest.approx(data.metrics["dev_bleu"])
    assert [trial.run.data.tags["trial"] for trial in trials if trial.run.data.tags["role"] == "default"] == ["0"]


def test_the_reported_bleu_is_what_sacrebleu_gives_for_the_translate_command(original, swept):
    swept.run("translate", "en-de", "--input", "corpus/generated-test.en", "--output", "out.de")
    sacrebleu = [str(Path(sys.executable).with_name("sacrebleu"))]
    theirs = json.loads(swept.run("corpus/generated-test.de", "-i", "out.de", "-w", 6, program=sacrebleu).stdout)
    ours = swept.json("evaluate", "en-de", "--data", "corpus/generated-test.{lang}")
    assert theirs["score"] == pytest.approx(ours["bleu"]) == pytest.approx(original.result["en-de"]["test_bleu"])
    assert theirs["score"] > 5
    assert theirs["signature"] == ours["bleu_signature"]


def test_every_interface_gives_the_same_translation(swept):
    import mlflow

    expected = nmtsweep.translate("en-de", [SENTENCE, ""])
    assert (
        swept.run("translate", "models:/nmtsweep-en-de/1", stdin=f"{SENTENCE}\r\n\r\n").stdout.splitlines() == expected
    )
    assert nmt_core.load(nmtsweep.export("en-de", "exported")).translate([SENTENCE, ""]) == expected
    mlflow.set_tracking_uri(open_registry().tracking.uri)
    model = mlflow.pyfunc.load_model("models:/nmtsweep-en-de@champion")
    assert model.predict([SENTENCE, ""]) == model.predict(pd.DataFrame({"text": [SENTENCE, ""]})) == expected


def test_a_script_keeps_its_own_tasks_module(swept):
    (swept.folder / "tasks.py").write_text("MINE = True")
    script = "import nmtsweep; print(*nmtsweep.champions())\n"
    script += "import tasks; print(*nmtsweep.champions(), tasks.MINE)"
    assert swept.run("-c", script, program=[sys.executable]).stdout == "en-de es-en\nen-de es-en True\n"


def test_the_report_is_one_offline_page(swept):
    page = nmtsweep.report("quick").read_text()
    for part in ("Progress over trials", "Learning curves", "BLEU against speed", "95% interval"):
        assert part in page
    assert '<script src="' not in page
    assert runs(kind="sweep")[0].artifacts.fetch("report.html").read_text() == page


def test_a_finished_sweep_trains_nothing_even_after_gc(original, swept):
    before, garbage = swept.trials(), swept.json("gc")["models"]
    assert garbage and all(record.has_model() for record in runs(state="complete"))
    assert swept.json("gc", "--yes")["models"] == garbage
    assert {record.id for record in runs(state="complete") if not record.has_model()} == {
        one["run_id"] for one in garbage
    }
    assert len(list(original.home.glob("artifacts/*/*/artifacts/model"))) > len(
        list(swept.home.glob("artifacts/*/*/artifacts/model"))
    )

    assert swept.json("sweep", "quick.yaml")["directions"] == original.result
    assert swept.trials() == before
    assert len(nmtsweep.history("en-de")) == 1
    assert nmtsweep.translate("en-de", [SENTENCE])[0]


def test_a_weaker_sweep_loses_a_stronger_one_wins_and_a_rollback_lasts(swept):
    swept.env["OMP_NUM_THREADS"] = "1"
    weaker = swept.sweep(swept.write_sweep("weaker", {"train.max_updates": 15}, budget={"trials": 1}))
    assert (weaker["promoted"], weaker["version"]) == (False, 1)
    assert "no gain" in swept.run("history", "en-de").stdout.splitlines()[-1]

    stronger = swept.write_sweep("stronger", {"train.max_updates": 400}, budget={"trials": 1})
    assert swept.sweep(stronger)["version"] == 2
    assert "the champion before it, version 1" in nmtsweep.report("stronger").read_text()
    nmtsweep.gc(nmtsweep.gc())
    assert swept.json("rollback", "en-de")["version"] == 1
    assert nmtsweep.translate("en-de", [SENTENCE])[0]
    again = swept.sweep(stronger)
    assert (again["promoted"], again["version"]) == (False, 1)
    assert swept.json("promote", "en-de", "models:/nmtsweep-en-de/2")["version"] == 2


def test_a_larger_budget_extends_and_an_edited_space_keeps_what_fits(swept):
    before = swept.trials()
    swept.sweep("quick.yaml", "--set", "directions=en-de", "--set", "budget.trials=5")
    assert swept.trials()[:-1] == before

    trials = runs(kind="train", direction="en-de")
    fitting = [trial for trial in trials if trial.run.data.params["model.architecture"] == "transformer"]
    assert 0 < len(fitting) < 5
    space = {**SPACE, "model.attention": ["multihead", "ssru"]}
    result = swept.sweep(swept.write_sweep(fixed=UNPRUNED, space=space, budget={"trials": len(fitting) + 1}))
    assert sum(result["trials"].values()) == len(fitting) + 1
    assert len(runs(kind="train", direction="en-de")) == 6


def test_a_corpus_edited_in_place_starts_from_the_best_settings_and_rescores_the_champion(swept):
    best = max(runs(state="complete", direction="en-de"), key=lambda trial: trial.run.data.metrics["dev_bleu"]).run.data
    for path in (swept.folder / "corpus").glob("generated-[tg][ra]*"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[10:]))
    result = swept.sweep("quick.yaml", "--set", "directions=en-de", "--set", "budget.trials=1")
    assert sum(result["trials"].values()) == 1
    newest = runs(kind="train")[0].run.data
    assert newest.params["data_digest"] != best.params["data_digest"]
    for key in ("train.learning_rate", "model.architecture"):
        assert newest.params[key] == best.params[key]
    first, second = nmtsweep.history("en-de")
    assert second.evidence.sentences == first.evidence.sentences - 10
    rescored = nmtsweep.evaluate("models:/nmtsweep-en-de/1", "corpus/generated-gate.{lang}").bleu
    assert second.evidence.champion_bleu == pytest.approx(rescored) != first.evidence.challenger_bleu


def test_a_size_limit_chooses_among_the_models_already_trained(swept):
    single = max(trial.run.data.metrics["megabytes"] for trial in runs(state="complete", direction="en-de"))
    before = swept.trials()
    result = swept.sweep("quick.yaml", "--set", "directions=en-de", "--set", f"promotion.max_megabytes={single * 1.01}")
    assert result["findings"]["ensemble_size"] == 1
    assert swept.trials() == before


def test_python_runs_sweeps_one_after_another_from_a_folder_with_its_own_tasks_module(swept):
    script = "import nmtsweep\nfor _ in range(2): print(nmtsweep.sweep('quick.yaml').directions['en-de'].version)"
    assert swept.run("-c", script, program=[sys.executable]).stdout == "1\n1\n"
    assert swept.processes() == swept.still_running() == []


def test_a_sweep_on_chrf_from_one_table_tries_faster_decoding_to_meet_a_latency_limit(project, prepared, monkeypatch):
    monkeypatch.setenv("NMTSWEEP_HOME", str(project.home))
    (project.folder / "all.tsv").write_text("".join(f"{de}\t{en}\n" for en, de in prepared.pairs("train")))
    limits = {"max_latency_ms": 1e-6, "serve_on": "cpu"}
    file = project.write_sweep(
        fixed={"train.max_updates": 120}, data={"train": "all.tsv"}, space="fast", objective="chrf", promotion=limits
    )
    result = project.sweep(file, "--set", "search.pruner=none")
    assert not result["promoted"] and "max_latency_ms" in result["reason"]
    assert {value for *_, value, _ in project.trials()} == {
        one.run.data.metrics["dev_chrf"] for one in runs(kind="train")
    }
    tried = {
        tuple(one.run.data.params[f"decode.{key}"] for key in ("beam_size", "precision"))
        for one in runs(kind="assemble")
    }
    assert {("1", "int8"), ("3", "int8"), ("5", "auto")} <= tried
    decision = nmtsweep.promote(
        "en-de", f"runs:/{result['findings']['run_id']}/model", settings={"promotion.max_latency_ms": 1e6}
    )
    assert decision.promoted and "chrF" in decision.reason
