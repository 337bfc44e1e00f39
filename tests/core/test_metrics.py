from pathlib import Path

import pytest
import sacrebleu

import nmtsweep
from nmt_core.metrics import compare, score
from tests.helpers import write_sides


def rows(*references):
    return [("", *lines) for lines in zip(*references, strict=True)]


def test_a_worked_example():
    scores = score(["the cat sat on a mat"], rows(["the cat sat on the mat"]), "en")
    assert scores.bleu == pytest.approx(100 * (5 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25)
    assert "tok:13a" in scores.bleu_signature
    assert "nc:6" in scores.chrf_signature


@pytest.mark.parametrize(
    ("language", "tokeniser"),
    [("zh", "zh"), ("ZH_tw", "zh"), ("ja", "ja-mecab"), ("jpn_Jpan", "ja-mecab"), ("th", "char")],
)
def test_scripts_without_spaces_get_their_own_tokeniser(language, tokeniser):
    scores = score(["我今天在公园里看见一只猫"], rows(["我今天在公园里看见一只狗"]), language)
    assert scores.bleu > 75
    assert f"tok:{tokeniser}" in scores.bleu_signature


def test_unknown_tokens_earn_nothing():
    assert score(["⁇ ⁇ ⁇ ⁇"], rows(["vier ganz seltene Wörter"]), "de").bleu == 0


def test_korean_is_tokenised_by_morpheme():
    assert "tok:ko-mecab" in score(["나는 개를 본다"], rows(["나는 개를 본다"]), "ko").bleu_signature


def test_several_references_count_as_in_sacrebleu(bundles, prepared, tmp_path):
    sources, first = zip(*prepared.pairs("test"), strict=True)
    translations = nmtsweep.translate(bundles["fair"].folder, sources)
    second = [line if number % 2 else "ganz anders" for number, line in enumerate(translations)]
    corpus, more = write_sides(tmp_path, "c", en=sources, de=first), write_sides(tmp_path, "more", de=second)
    scores = nmtsweep.evaluate(bundles["fair"].folder, corpus, references=[more])
    assert scores.bleu == pytest.approx(sacrebleu.corpus_bleu(translations, [first, second]).score)
    assert "nrefs:2" in scores.bleu_signature
    with pytest.raises(nmtsweep.InputError, match="1 references for the 40 pairs"):
        nmtsweep.evaluate(bundles["fair"].folder, corpus, references=[write_sides(tmp_path, "short", de="x")])


@pytest.mark.parametrize("objective", ["bleu", "chrf"])
def test_a_comparison_has_the_gain_inside_its_interval(objective):
    references = [f"this is sentence number {number} of the set" for number in range(60)]
    spoilt = [line.replace("number", "no") if number % 3 else line for number, line in enumerate(references)]
    comparison = compare(references, spoilt, rows(references), "en", objective=objective)
    assert comparison.gain == pytest.approx(100 - getattr(score(spoilt, rows(references), "en"), objective))
    assert 0 < comparison.interval[0] < comparison.gain < comparison.interval[1]
    assert comparison.p_value < 0.01
    same = compare(spoilt, spoilt, rows(references), "en")
    assert (same.gain, same.p_value, same.interval) == (0, 1, (0, 0))


def test_scoring_japanese_again_maps_no_further_dictionary():
    def dictionaries():
        assert score(["犬が走る"], [("", "犬が走る")], "ja").bleu_signature
        return Path("/proc/self/maps").read_text().count("sys.dic")

    assert 0 < dictionaries() == dictionaries()
