import numpy as np
import pytest
import torch

import nmt_core
import nmtsweep
from benchmarks.ambiguity import accuracy, write_cases
from nmt_core.config import RunConfig
from nmt_core.data.batches import Batch, Rows
from nmt_core.data.config import DataConfig
from nmt_core.data.context import read_set
from nmt_core.data.direction import Direction
from nmt_core.data.preparation import prepare
from nmt_core.data.sources import Sources
from nmt_core.errors import InputError
from nmt_core.models.dropout import Dropout
from nmt_core.search.decoder import SearchShape
from nmt_core.training.trainer import Trainer
from nmtsweep.cli import main
from tests.helpers import SMALL, random_model, write_sides


def prepared_from(data, cache):
    return prepare(Sources.locate(data, Direction("en", "de"), cache), cache)


@pytest.mark.parametrize(
    ("clue", "setting"), [("previous", {"context.sentences": 1}), ("picture", {"context.vectors": True})]
)
def test_context_settles_what_the_sentence_cannot_and_may_be_missing(tmp_path, clue, setting):
    prepared = prepared_from(write_cases(tmp_path, clue), tmp_path)
    (
        trainer := Trainer(
            prepared, RunConfig.parse(SMALL | setting | {"train.max_updates": 300}), tmp_path / "c", "cpu"
        )
    ).run()
    folder, rows = trainer.write_bundle(tmp_path / "model").folder, prepared.rows("test")
    translator = nmt_core.load(folder)
    informed, blind = (translator.translate([kind(row[0]) for row in rows]) for kind in (lambda line: line, str))
    assert accuracy(informed, rows) >= 0.9
    assert 0.35 < accuracy(blind, rows) < 0.65 and all(line.split()[0] in ("Er", "Sie") for line in blind[1::2])

    option = ["--document"] if clue == "previous" else ["--vectors", "test.npy"]
    main(["translate", str(folder), "--input", "test.en", "--output", "out", *option])
    assert (tmp_path / "out").read_text().splitlines() == informed
    if clue == "previous":
        paragraphs = [f"{first[0]} {second[0]}" for first, second in zip(rows[::2], rows[1::2], strict=True)]
        assert accuracy([line.partition(". ")[2] for line in translator.translate(paragraphs)], rows[1::2]) >= 0.9
    else:
        with pytest.raises(InputError, match="vectors of 64"):
            translator.translate([nmt_core.in_context("It is old.", vector=[1, 2])])


@pytest.mark.parametrize("variant", ["transformer ssru", "lstm dot", "convolutional dot"])
@torch.no_grad()
def test_a_vector_reaches_the_step_as_it_does_the_full_pass(variant):
    model, source, vector = random_model(variant, vector_size=5), torch.tensor([[5, 6, 3]]), torch.arange(5.0)[None]

    def first_step(vectors):
        memory, zero = model.encode(source, vectors), torch.zeros(1, 1, dtype=torch.long)
        return model.step(zero + 2, zero, slice(0, 1), memory, model.new_state(memory, SearchShape(1, 1, 1)))[0]

    rows = Rows(source, torch.arange(3)[None], torch.ones(1, 3))
    torch.testing.assert_close(
        first_step(vector), model(Batch(rows, rows, vector), Dropout())[:, :1], atol=1e-4, rtol=1e-4
    )
    torch.testing.assert_close(first_step(0 * vector), first_step(None))
    assert not torch.allclose(first_step(vector), first_step(None), atol=1e-2)


def test_context_stays_with_its_pair_through_cleaning_and_hold_out(tmp_path):
    numbers = [str(number) if number % 7 else "" for number in range(1, 400)]
    pattern = write_sides(
        tmp_path, "c", en=[f"line {n}" * bool(n) for n in numbers], de=[f"Zeile {n}" * bool(n) for n in numbers]
    )
    np.save(tmp_path / "v.npy", np.arange(1, 399)[:, None])
    data = DataConfig(train=pattern, documents=True, vectors={"train": str(tmp_path / "v.npy")})
    prepared = prepared_from(data, tmp_path)
    for split in ("train", "dev", "gate"):
        assert prepared.summary.pairs[split]
        for source, _ in read_set(prepared.path(split)):
            number = int(source.split()[1])
            assert source.vector.tolist() == [number]
            assert source.previous == [f"line {one}" for one in range(number - min(3, number % 7 - 1), number)]
    for faulty, message in (
        ([[1.0]] * 5, "more lines than"),
        ([[np.nan]] * 398, "not finite"),
        ([1.0] * 398, "needs a row"),
    ):
        np.save(tmp_path / "v.npy", faulty)
        with pytest.raises(InputError, match=message):
            prepared_from(data, tmp_path)


def test_image_files_become_vectors_by_a_hugging_face_model(tmp_path):
    import transformers
    from PIL import Image

    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    (model := transformers.Dinov2Model(config).eval()).save_pretrained(tmp_path / "encoder")
    (processor := transformers.BitImageProcessorPil()).save_pretrained(tmp_path / "encoder")
    for colour in ("red", "blue"):
        Image.new("RGB", (90, 70), colour).save(tmp_path / f"{colour}.png")
    (tmp_path / "list.txt").write_text("red.png\r\n\r\nblue.png\r\nred.png\r\n")
    red, none, blue, again = np.load(nmtsweep.vectors("list.txt", "out.npy", str(tmp_path / "encoder")))
    expected = model(**processor(Image.open("red.png"), return_tensors="pt")).pooler_output[0].detach()
    assert red == pytest.approx(expected.numpy(), abs=1e-4)
    assert (red == again).all() and not none.any() and (red != blue).any()
    (tmp_path / "list.txt").write_text("list.txt\n")
    with pytest.raises(InputError, match="cannot be read as an image"):
        nmtsweep.vectors("list.txt", "out.npy", str(tmp_path / "encoder"))
