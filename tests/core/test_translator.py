import json
import shutil
import subprocess
import sys
from itertools import count

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nmt_core
from nmt_core.bundle import Bundle
from nmt_core.config import MAX_TOKENS, DecodeConfig, RunConfig
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.preparation import prepare
from nmt_core.data.sources import Sources
from nmt_core.data.tokenizer import EOS
from nmt_core.errors import InputError
from nmt_core.evaluation import evaluate
from nmt_core.system import Scored
from nmt_core.training.trainer import Trainer
from tests.helpers import SMALL, best_tokens, random_model


@pytest.fixture(scope="module")
def translator(bundles):
    return nmt_core.load(bundles["good"].folder, device="cpu")


def test_a_trained_model_translates(translator, prepared):
    assert translator.translate(["The man sees the house."]) == ["Der Mann sieht das Haus."]
    assert evaluate(translator, prepared.pairs("test")).bleu > 40


def test_blank_lines_stay_blank_and_in_place(translator):
    lines = translator.translate(["The dog sees a house.", "", "  ", "The cat sees a book."])
    assert [bool(line.strip()) for line in lines] == [True, False, False, True]


def test_a_long_neighbour_changes_nothing(translator):
    assert translator.translate(["A dog.", "the man sees " * 20])[0] == translator.translate(["A dog."])[0]


@settings(max_examples=15)
@given(st.lists(st.text(max_size=30), max_size=5))
def test_there_is_one_line_out_for_each_line_in(translator, lines):
    translations = translator.translate(lines)
    assert len(translations) == len(lines)
    assert [one.count("\n") for one in translations] == [line.count("\n") for line in lines]


def test_a_line_too_long_for_the_model_is_cut_between_words_and_none_of_it_lost(bundles, monkeypatch):
    translator = nmt_core.load(bundles["good"].folder, {"decode.text": "plain"})

    def echo(segments, count):
        assert (
            len(segments) > 1 and max(map(len, translator.system.vocabulary.tokenizer.encode(segments))) <= MAX_TOKENS
        )
        return [[Scored(segment, 0)] for segment in segments]

    monkeypatch.setattr(translator.system, "translate", echo)
    line = " ".join(f"word{number}" for number in range(400))
    assert translator.translate([line]) == [line]


def test_streaming_reads_only_a_window_ahead(bundles):
    translator = nmt_core.load(bundles["weak"].folder, {"decode.batch_size": 1})
    lines = (f"A dog {n}." for n in count())
    assert next(translator.stream(lines))
    assert next(lines) == "A dog 32."


def test_a_model_eager_to_end_still_says_something():
    model = random_model("transformer multihead")
    plain = model.projection(None)
    model.projection = lambda tokens: lambda features: plain(features) + 30 * (torch.arange(64) == EOS)
    for search in ("beam", "cube", "queue"):
        assert best_tokens(model, [[5, 6, EOS]], search=search) != [[]]


def test_an_ensemble_of_mixed_architectures_is_a_bundle_like_any_other(bundles, prepared, tmp_path):
    Bundle.combine(tmp_path / "both", [bundles["fair"], bundles["good"]], DecodeConfig(beam_size=2))
    ensemble = nmt_core.load(shutil.move(tmp_path / "both", tmp_path / "moved"))
    assert ensemble.config.beam_size == 2
    assert [type(member).__name__ for member in ensemble.system.loaded.searcher.decoder.members] == [
        "Transformer",
        "Lstm",
    ]
    fair = nmt_core.load(bundles["fair"].folder)
    assert evaluate(ensemble, prepared.pairs("dev")).bleu > evaluate(fair, prepared.pairs("dev")).bleu


def test_vocabularies_of_one_size_and_different_pieces_are_never_ensembled(bundles, corpus, tmp_path):
    sources = Sources.locate(DataConfig(train=f"{corpus}/generated-train.{{lang}}"), Direction("en", "de"), tmp_path)
    trainer = Trainer(prepare(sources, tmp_path), RunConfig.parse(SMALL), tmp_path / "checkpoint")
    other, good = trainer.write_bundle(tmp_path / "other"), bundles["good"]
    assert len(trainer.vocabulary.tokenizer) == good.manifest.members[0].provenance["vocabulary_size"]
    with pytest.raises(InputError, match="share a direction, a tokenizer"):
        Bundle.combine(tmp_path / "both", [good, other], DecodeConfig())


def test_damaged_and_newer_bundles_are_refused(bundles, tmp_path):
    copy = Bundle.combine(tmp_path / "copy", [bundles["weak"]], DecodeConfig())
    weights = copy.folder / copy.manifest.members[0].weights
    weights.write_bytes(weights.read_bytes()[:-1] + b"x")
    with pytest.raises(InputError, match=r"weights\.safetensors is missing or damaged"):
        nmt_core.load(copy.folder)
    (copy.folder / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="bundle format 99"):
        nmt_core.load(copy.folder)


def test_a_folder_with_files_is_never_overwritten(bundles, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="never overwritten"):
        Bundle.combine(tmp_path, [bundles["weak"]], DecodeConfig())


def test_loading_imports_no_orchestration(bundles):
    script = f"import sys, nmt_core; nmt_core.load({str(bundles['weak'].folder)!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "torch" in modules
    assert not {"prefect", "mlflow", "optuna"} & set(modules)


def test_models_that_differ_only_in_architecture_are_two_members(prepared, tmp_path):
    members, shape = [], {"tokenizer.vocabulary_size": 640, "train.max_updates": 1, "train.validation_sentences": 1}
    for name in ("transformer", "convolutional"):
        trainer = Trainer(prepared, RunConfig.parse(shape | {"model.architecture": name}), tmp_path / "none", "cpu")
        members.append(trainer.write_bundle(tmp_path / name))
    assert len(Bundle.combine(tmp_path / "both", members, DecodeConfig()).manifest.members) == 2
