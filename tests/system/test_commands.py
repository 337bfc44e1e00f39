"""The commands that need no sweep, and the refusal of bad input."""

import pytest

import nmtsweep
from nmtsweep.cli import main
from tests.helpers import write_sides
from tests.project import QUICK

DATA = "data:\n  train: c.{lang}\n"


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    out, err = capsys.readouterr()
    assert (stopped.value.code, out, len(err.splitlines())) == (2, "", 1), err
    return err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"directions: [en-de]\n{DATA}budgit: {{trials: 1}}", "sweep.yaml: unknown key budgit. Did you mean budget?"),
        (f"directions: [en-de]\n{DATA}  tset: x", "unknown key data.tset. Did you mean test?"),
        (f"directions: [en-de]\n{DATA}fixed: {{train.max_update: 1}}", "unknown key train.max_update"),
        (f"directions: [en-de]\n{DATA}  dev: gone.{{lang}}", "gone.en"),
        (f"directions: [en-fr, fr-en]\n{DATA}", "c.fr has 2"),
        (f"directions: [en-de, en-xx]\n{DATA}", "no data for en-xx"),
        (f"directions: [english]\n{DATA}", "'english' is not a direction"),
        (f"directions: [en-de\n{DATA}", "sweep.yaml, line 3: not valid YAML"),
        (DATA, "directions is missing"),
    ],
)
def test_a_faulty_sweep_exits_2_with_one_message_before_anything_starts(tmp_path, capsys, text, message):
    write_sides(tmp_path, "c", en="a\nb\nc\n", de="x\ny\nz\n", fr="x\ny\n")
    (tmp_path / "sweep.yaml").write_text(f"name: test\n{text}")
    assert message in refusal(capsys, "sweep", "sweep.yaml")
    assert not list(tmp_path.rglob("*.db"))


def test_other_bad_input_exits_2_with_one_message(tmp_path, capsys, bundles):
    model = bundles["weak"].folder
    assert "No such file" in refusal(capsys, "sweep", "gone.yaml")
    assert "no workspace" in refusal(capsys, "translate", "en-de")
    assert "is not a model" in refusal(capsys, "translate", "no/such/folder")
    assert "translates en-de, not de-en" in refusal(capsys, "translate", model, "--direction", "de-en")
    assert "Did you mean beam_size?" in refusal(capsys, "translate", model, "--set", "decode.beam=2")
    assert "Only decode.* can" in refusal(capsys, "translate", model, "--set", "train.seed=2")
    assert "KEY=VALUE" in refusal(capsys, "translate", model, "--set", "decode.beam_size")
    assert "never overwritten" in refusal(capsys, "export", model, "--output", model)
    assert "never overwritten" in refusal(capsys, "init", nmtsweep.init(tmp_path).parent)


def test_a_failed_translation_leaves_the_output_file_as_it_was(tmp_path, capsys, bundles):
    (tmp_path / "text").write_bytes(b"A dog.\n\xff\n")
    assert "text, line 2" in refusal(capsys, "translate", bundles["weak"].folder, "--input", "text", "--output", "text")
    assert (tmp_path / "text").read_bytes() == b"A dog.\n\xff\n"


def test_train_makes_a_bundle_that_scores_as_it_said(project):
    settings = [argument for key, value in QUICK.items() for argument in ("--set", f"{key}={value}")]
    data = ["--train", "corpus/generated-train.{lang}", "--dev", "corpus/generated-dev.{lang}"]
    trained = project.json("train", "--direction", "de-es", *data, "--output", "model", *settings)
    assert trained["updates"] == 60
    assert nmtsweep.evaluate("model", data[-1]).bleu == pytest.approx(trained["dev_bleu"])
    assert not (project.folder / "model.checkpoint").exists()
