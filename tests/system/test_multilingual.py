"""Directions with little or no data: one real multilingual sweep, and the sweeps that build on it."""

import json
import sys
from contextlib import closing
from itertools import product

import pytest

import nmt_core
import nmtsweep
from nmt_core.data.direction import Direction
from nmtsweep.demo_corpus import write_corpus
from nmtsweep.serving.champions import Champions
from tasks.models import find_model, open_catalogue, open_registry
from tests.project import Project

SENTENCE = "Der Mann sieht das Haus."
DATA = {split: f"corpus/{split}.{{pair}}.{{lang}}" for split in ("train", "dev", "test")}


@pytest.fixture(scope="module")
def project(tmp_path_factory, corpus, blank_workspace):
    """English is paired with German and with Spanish. German to Spanish has dev and test text, and none to train on."""
    with closing(Project(tmp_path_factory.mktemp("multilingual"), corpus, blank_workspace)) as project:
        folder = project.folder / "corpus"
        for split, pair in {*product(DATA, ["en-de", "en-es", "de-es"])} - {("train", "de-es")}:
            for language in pair.split("-"):
                (folder / f"{split}.{pair}.{language}").symlink_to(folder / f"generated-{split}.{language}")
        shared = {"trials": 1, "fixed": {"train.max_updates": 500, "model.width": 48, "tokenizer.vocabulary_size": 800}}
        directions = ["de-en", "en-es", "en-de", "de-es"]
        file = project.write_sweep(directions=directions, data=DATA, multilingual=shared, search={"decodings": 1})
        project.result = project.json("sweep", file)
        yield project


@pytest.fixture(autouse=True)
def its_workspace(own_workspace, project, monkeypatch):
    monkeypatch.setenv("NMTSWEEP_HOME", str(project.home))
    monkeypatch.chdir(project.folder)


def test_every_candidate_is_scored_on_dev_and_the_best_meets_the_gate(project):
    directions, shared = project.result["directions"], project.result["multilingual"]["findings"]
    assert shared["dev_bleu"] == pytest.approx(sum(shared["candidates"].values()) / 4)
    assert set(directions["de-es"]["findings"]["candidates"]) >= {"zero-shot", "multilingual pivot through en"}
    assert sum(directions["de-es"]["trials"].values()) == 0
    for result in directions.values():
        findings = result["findings"]
        assert result["promoted"]
        assert findings["wrong_language"] in (None, 0)
        assert findings["dev_bleu"] == findings["candidates"][findings["winner"]]
    assert directions["en-de"]["dev_bleu"] == max(directions["en-de"]["findings"]["candidates"].values())
    starts = project.query("mlflow.db", "SELECT value FROM params WHERE key = 'train.start'")
    assert sorted(starts) == [("parent",)] * 3 + [("scratch",)] * 4
    assert "multilingual pivot through en" in nmtsweep.report("quick").read_text()


def test_a_direction_with_no_training_data_is_used_like_any_other(project, tmp_path):
    import mlflow

    nmtsweep.gc(nmtsweep.gc())
    scores = nmtsweep.evaluate("de-es", DATA["test"])
    assert scores.bleu == pytest.approx(project.result["directions"]["de-es"]["test_bleu"]) and scores.bleu > 20
    expected = nmtsweep.translate("de-es", [SENTENCE])
    assert nmt_core.load(nmtsweep.export("de-es", tmp_path / "exported")).translate([SENTENCE]) == expected
    mlflow.set_tracking_uri(open_registry().tracking.uri)
    assert mlflow.pyfunc.load_model("models:/nmtsweep-de-es@champion").predict([SENTENCE]) == expected
    assert (
        Champions(open_catalogue(), 1, {}, "fast").serving(Direction("de", "es")).translator.translate([SENTENCE])
        == expected
    )


def test_a_multilingual_model_is_stored_once_and_loaded_once(project):
    uri, before = f"runs:/{project.result['multilingual']['findings']['run_id']}/model", weights(project)
    with pytest.raises(nmtsweep.InputError, match="Say which way"):
        nmtsweep.load(uri)
    with pytest.raises(nmtsweep.InputError, match="between de, en, es, not de-xx"):
        nmtsweep.load(uri, "de-xx")
    for direction in ("es-en", "es-de"):
        gate = "corpus/generated-gate.{lang}"
        assert (
            nmtsweep.promote(direction, uri, gate, {"promotion.max_wrong_language": 1}).evidence.wrong_language
            is not None
        )
        open_registry().register(Direction.parse(direction), find_model(uri, direction), None)
    assert weights(project) == before
    first, second = (nmtsweep.load(f"models:/nmtsweep-{direction}/1") for direction in ("es-en", "es-de"))
    assert first.system.loaded is second.system.loaded and first.direction != second.direction


def weights(project):
    return sorted(project.home.glob("artifacts/**/weights.safetensors"))


LATER_SWEEPS = """
import nmtsweep
print(nmtsweep.sweep("later.yaml").model_dump_json())
"""


def test_fine_tuning_back_translation_and_distillation_build_on_the_champions_within_one_total(project):
    write_corpus(project.folder / "more", {"text": 300}, seed=5)
    overrides = {
        "en-de": {"data.monolingual": "more/generated-text.{lang}", "parent": "champion", "promotion.guards": ["old"]},
        "en-es": {"teacher": "champion", "promotion": {"alias": "fast", "max_latency_ms": 1e4}, "priority": 1000},
    }
    data, search = DATA | {"tests": {"old": "corpus/generated-gate.{lang}"}}, {"decodings": 1}
    project.write_sweep(
        "later",
        directions=["en-de", "en-es"],
        data=data,
        budget={},
        total={"trials": 6},
        overrides=overrides,
        search=search,
    )
    champions = nmtsweep.champions()
    tuned, student = sorted(
        json.loads(project.run("-c", LATER_SWEEPS, program=[sys.executable]).stdout)["directions"].items()
    )
    assert sum(sum(result["trials"].values()) for _, result in (tuned, student)) == 6

    child, parent = find_model(f"runs:/{tuned[1]['findings']['run_id']}/model"), find_model(champions["en-de"].uri)
    assert (
        child.file("tokenizer/sentencepiece.model").read_bytes()
        == parent.file("tokenizer/sentencepiece.model").read_bytes()
    )
    assert child.manifest.members[0].provenance["training_pairs"] > 1600
    old = nmtsweep.history("en-de")[-1].evidence.tests["old"]
    assert old.challenger == pytest.approx(tuned[1]["findings"]["tests"]["old"])
    assert old.champion == pytest.approx(nmtsweep.evaluate(champions["en-de"].uri, data["tests"]["old"]).bleu)

    assert nmtsweep.champions()["en-es"].version == champions["en-es"].version
    assert nmtsweep.champions("fast")["en-es"].version == student[1]["version"] != champions["en-es"].version
    assert find_model("en-es@fast").digest == find_model(f"runs:/{student[1]['findings']['run_id']}/model").digest


def test_a_zero_shot_direction_trains_on_the_multilingual_models_own_translations(project):
    write_corpus(project.folder / "spanish", {"text": 300}, seed=6)
    overrides = {"de-es": {"data.monolingual": "spanish/generated-text.{lang}", "budget.trials": 1}}
    before = len(project.trials())
    result = project.json("sweep", "quick.yaml", "--set", f"overrides={json.dumps(overrides)}")["directions"]["de-es"]
    assert len(project.trials()) == before + 1
    assert result["findings"]["candidates"].keys() >= {"fine-tuned", "zero-shot"}
    ((run_id, _),) = project.runs("train")[-1:]
    provenance = find_model(f"runs:/{run_id}/model").manifest.members[0].provenance
    shared = find_model(f"runs:/{project.result['multilingual']['findings']['run_id']}/model")
    assert provenance["parent"] == shared.weights_digest
    assert 200 < provenance["training_pairs"] <= 300
