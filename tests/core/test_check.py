import json

import numpy as np
import pytest

import nmtsweep
from nmt_core.config import TokenizerConfig
from nmt_core.data.batches import Batches
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.preparation import prepare
from nmt_core.data.shifts import find_shifts
from nmt_core.data.sources import Sources
from nmt_core.errors import InputError
from nmt_core.vocabulary import encode
from nmtsweep.cli import main
from tests.helpers import write_sides

FRENCH = "Nous sommes allés au marché ce matin pour acheter des légumes."
ENGLISH = "We went to the market this morning to buy some vegetables."
GERMAN = "Wir sind heute Morgen auf den Markt gegangen, um Gemüse zu kaufen."


def saved(folder, pairs, name="c", codes=("en", "de")):
    return write_sides(folder, name, **dict(zip(codes, zip(*pairs, strict=True), strict=True)))


def prepared_from(folder, **data):
    return prepare(Sources.locate(DataConfig(**data), Direction("en", "de"), folder), folder, needs=[])


@pytest.fixture
def clean(prepared):
    return list(prepared.pairs("train"))[:400]


def test_the_check_names_each_kind_of_fault_and_preparation_drops_just_those(clean, tmp_path, capsys):
    faults = {
        "duplicate": clean[0],
        "empty_side": ("Hello", ""),
        "length_ratio": ("Yes.", GERMAN * 2),
        "copy_of_source": ("Press the red button!", "press the red button"),
        "wrong_language": (ENGLISH, FRENCH),
        "swapped_sides": (GERMAN, ENGLISH),
        "in_held_out_set": ("a  DOG runs !", "Ein Hund rennt."),
    }
    corpus, test = saved(tmp_path, [*clean, *faults.values()]), saved(tmp_path, [("A dog runs.", "x")], "test")
    main(["corpus", "check", corpus, "--direction", "en-de", "--test", test, "--json"])
    report = json.loads(capsys.readouterr().out)
    assert {why: [one["number"] for one in found] for why, found in report["examples"].items()} == {
        why: [number] for number, why in enumerate(faults, start=401)
    }
    assert (report["kept"], report["warnings"]) == (400, [])
    made = prepared_from(tmp_path, train=corpus, test=test)
    assert (list(made.pairs("train")), made.check.model_dump()) == (clean, report)


def test_show_prints_the_pairs_before_filtering(tmp_path, capsysbinary):
    main(["corpus", "show", write_sides(tmp_path, "c", en="a\n\nc\n", de="ü\ny\nz\n"), "--direction", "en-de"])
    shown = [*map(json.loads, capsysbinary.readouterr().out.splitlines())]
    assert shown == [{"source": "a", "target": "ü"}, {"source": "", "target": "y"}, {"source": "c", "target": "z"}]


def test_swapped_files_are_reported_and_never_trained_on(clean, tmp_path):
    corpus = saved(tmp_path, clean, codes=("de", "en"))
    assert "swapped" in nmtsweep.corpus_check(corpus, "en-de").warnings[0]
    with pytest.raises(InputError, match="the sides are swapped"):
        prepared_from(tmp_path, train=corpus)
    assert prepared_from(tmp_path, train=corpus, identify_languages=False).summary.pairs["train"] == 400


def test_a_whole_side_in_another_language_is_a_warning_unless_the_language_is_unknown(clean, tmp_path):
    assert (
        "fr looks like German" in nmtsweep.corpus_check(saved(tmp_path, clean, codes=("en", "fr")), "en-fr").warnings[0]
    )
    unknown = nmtsweep.corpus_check(saved(tmp_path, clean, codes=("en", "gsw")), "en-gsw")
    assert (unknown.kept, unknown.warnings) == (400, [])


@pytest.mark.parametrize(
    ("code", "words"), [("zh", "我们今天去公园"), ("ja", "私たちは公園に行く"), ("th", "วันนี้เราไปสวนสาธารณะ")]
)
def test_good_pairs_in_scripts_without_spaces_are_kept(tmp_path, code, words):
    pairs = [
        ("We are going to the park today, " * (1 + number % 9) + str(number), words * (1 + number % 9) + str(number))
        for number in range(90)
    ]
    assert (
        nmtsweep.corpus_check(saved(tmp_path, [*pairs, ("Hi", words[:2])], codes=("en", code)), f"en-{code}").kept == 91
    )


def test_a_lost_line_shows_as_a_shift(clean, tmp_path):
    sources, targets = zip(*clean, strict=True)
    corpus = write_sides(tmp_path, "c", en=sources, de=[*targets[:200], *targets[201:], "Ende."])
    (warning,) = nmtsweep.corpus_check(corpus, "en-de").warnings
    assert "shifted from about pair 211" in warning and "1 earlier" in warning


@pytest.mark.parametrize("size", [0, 5, 30, 300, 50_000])
def test_aligned_lengths_show_no_shift_even_when_sorted(size):
    random = np.random.default_rng(0)
    sources = random.lognormal(4, 0.5, size)
    for lengths in (sources, np.sort(sources)):
        assert find_shifts(np.stack([lengths, lengths * random.lognormal(0, 0.25, size)], 1).astype(int)) == []


def test_corpora_of_any_format_are_seen_as_often_as_their_weights_say(tmp_path):
    first = saved(tmp_path, [(f"left {number}", f"links {number}") for number in range(200)])
    (tmp_path / "more.tsv").write_text("".join(f"right {number}\trechts {number}\n" for number in range(100)))
    vocabulary, pairs = encode(
        prepared_from(tmp_path, train=[first, f"{tmp_path}/more.tsv"], weights=[0.5, 3]), TokenizerConfig()
    )
    batches = Batches(pairs, 256, packed=False)

    def seen(epoch):
        return [vocabulary.tokenizer.decode(row.tolist()) for source, _ in batches.epoch(epoch) for row in source[0]]

    assert sum(line.startswith("right") for line in seen(0)) == 300
    assert sum(line.startswith("left") for line in seen(0)) == pytest.approx(100, abs=2)
    assert len({line for epoch in range(12) for line in seen(epoch) if line.startswith("left")}) == 200
    with pytest.raises(InputError, match="one weight for each"):
        DataConfig.parse({"train": first, "weights": [1, 2]})
