import pytest

from nmt_core.metrics import compare, score


def test_a_worked_example():
    scores = score(["the cat sat on a mat"], ["the cat sat on the mat"], "en")
    assert scores.bleu == pytest.approx(100 * (5 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25)
    assert "tok:13a" in scores.bleu_signature
    assert "nc:6" in scores.chrf_signature


@pytest.mark.parametrize(("language", "tokeniser"), [("zh", "zh"), ("ZH_tw", "zh"), ("ja", "char")])
def test_scripts_without_spaces_get_their_own_tokeniser(language, tokeniser):
    scores = score(["我今天在公园里看见一只猫"], ["我今天在公园里看见一只狗"], language)
    assert scores.bleu > 85
    assert f"tok:{tokeniser}" in scores.bleu_signature


def test_unknown_tokens_earn_nothing():
    assert score(["⁇ ⁇ ⁇ ⁇"], ["vier ganz seltene Wörter"], "de").bleu == 0


def test_a_comparison_has_the_gain_inside_its_interval():
    references = [f"this is sentence number {number} of the set" for number in range(60)]
    spoilt = [line.replace("number", "no") if number % 3 else line for number, line in enumerate(references)]
    comparison = compare(references, spoilt, references, "en")
    assert comparison.gain == pytest.approx(100 - score(spoilt, references, "en").bleu)
    assert 0 < comparison.interval[0] < comparison.gain < comparison.interval[1]
    assert comparison.p_value < 0.01
    same = compare(spoilt, spoilt, references, "en")
    assert (same.gain, same.p_value, same.interval) == (0, 1, (0, 0))
