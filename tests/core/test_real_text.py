"""What people write must come through, whatever the model makes of it."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nmt_core
from nmt_core.data.direction import Direction
from nmt_core.data.terms import read_terms
from nmt_core.errors import InputError
from nmt_core.system import Scored
from nmt_core.text.glossary import Glossary
from nmt_core.text.loops import without_loops
from nmt_core.text.spans import Role, Span
from nmtsweep.cli import main
from nmtsweep.pyfunc import TranslationModel

SPANS = [
    "https://example.org/red-dog?a=1&b=%20#top",
    "http://en.example.org/wiki/Dog_(animal)",
    "www.example.org",
    "example.com/The-Dog",
    "first.last+tag@mail.example.co.uk",
    "@sam_99",
    "#sunday",
    "r/dogs",
    "👩🏽‍🚒",
    "🇩🇪",
    "1️⃣",
    "❤️",
    ":-)",
    "{n}",
    "{{ user.name }}",
    "${HOME}",
    "{count, plural, one {# dog} other {# dogs}}",
    "%(kind)s",
    "%1$d",
    "%s",
    "&nbsp;",
    "`rm -rf`",
    '<img src="a b.png" alt="x > y"/>',
    '<span translate="no">the dog</span>',
    "4111111111111111",
    "東京",
]


@pytest.fixture(scope="module")
def translator(bundles):
    return nmt_core.load(bundles["good"].folder)


@pytest.fixture(scope="module")
def poor(bundles):
    return nmt_core.load(bundles["weak"].folder, {"decode.beam_size": 1})


@pytest.fixture
def shown(bundles):
    """A translator whose model copies, and keeps a list of what it was shown."""
    translator, seen = nmt_core.load(bundles["good"].folder), []

    def copy(sentences, count):
        seen.extend(sentences)
        return [[Scored(sentence, 0)] for sentence in sentences]

    translator.system.translate, translator.seen = copy, seen
    return translator


def test_sentences_are_split_but_not_after_an_abbreviation_or_inside_a_link(shown):
    shown.translate(["A dog runs. Dr. Lee sits.", "Great. Bye.", "Open a.example.org/x.Y now."])
    assert shown.seen[:4] == ["A dog runs.", "Dr. Lee sits.", "Great.", "Bye."]
    assert len(shown.seen) == 5


def test_lines_and_spacing_are_kept(translator):
    dog, cat = translator.translate(["The dog sees a house.", "The cat sees a book."])
    text = "  {0}  {1}\r\n\n  \n\t- {1}\t{0} \n2. {0}"
    assert translator.translate([text.format("The dog sees a house.", "The cat sees a book.")]) == [
        text.format(dog, cat)
    ]


@pytest.mark.parametrize("span", SPANS)
def test_a_span_comes_through_once_wherever_it_stands(translator, poor, shown, span):
    lines = [span, f"{span} sees the dog.", f"The man sees {span} and a house", f"See {span}.", f"THE DOG. {span}"]
    for model in (translator, poor, shown):
        assert [line.count(span) for line in model.translate(lines)] == [1] * len(lines)
    assert span.isdigit() or not any(span in sentence for sentence in shown.seen)


@settings(max_examples=40)
@given(st.lists(st.sampled_from([*SPANS, "the dog", "sees", "A MAN.", "house,", "<b>", "</b>"]), max_size=25))
def test_any_mix_of_spans_comes_through_with_its_tags_in_order(poor, pieces):
    line = " ".join(pieces)
    (translation,) = poor.translate([line])
    assert {span: translation.count(span) for span in SPANS} == {span: line.count(span) for span in SPANS}
    assert re.findall("</?b>", translation) == re.findall("</?b>", line)


@settings(max_examples=150)
@given(st.lists(st.text(max_size=8) | st.sampled_from([*SPANS, " ", ". ", "\n", "<b>", "dog ", "A"]), max_size=12))
def test_no_letter_digit_or_line_is_dropped_on_the_way_to_the_model_and_back(bundles, pieces):
    translator, text = nmt_core.load(bundles["weak"].folder), "".join(pieces)
    translator.system.translate = lambda sentences, count: [[Scored(sentence, 0)] for sentence in sentences]
    (result,) = translator.translate([text])
    assert sorted(re.findall(r"[a-z0-9\n]", result.lower())) == sorted(re.findall(r"[a-z0-9\n]", text.lower()))


def test_tags_follow_their_words(translator):
    lines = ["The man sees the <b>house</b>.", "<p>The [man](http://a.b) sees the house.</p><script>The dog;</script>"]
    assert translator.translate(lines) == [
        "Der Mann sieht das <b>Haus</b>.",
        "<p>Der [Mann](http://a.b) sieht das Haus.</p><script>The dog;</script>",
    ]


def test_a_stand_in_lets_the_model_place_a_span(shown):
    shown._habits.names = ["Anna", "Tom"]
    shown.system.translate = lambda sentences, count: [
        [Scored(" ".join(one[:-1].split()[::-1]) + ".", 0)] for one in sentences
    ]
    assert shown.translate(["{a} sees {b} today."]) == ["today {b} sees {a}."]


def test_a_number_may_change_its_separators_but_not_its_digits(shown):
    shown.system.translate = lambda sentences, count: [
        [Scored(one.replace(",", ".").replace("777", "77"), 0)] for one in sentences
    ]
    assert shown.translate(["Pay 1,234 now.", "Pay 17,778 or 7771 now."])[0] == "Pay 1.234 now."
    assert shown.translate(["Pay 7771 now."]) == ["Pay 7771 now."]


def test_capitals_and_missing_punctuation_do_not_derail_the_model(translator):
    lines = ["the man sees the house", "THE MAN SEES THE HOUSE.", "The Man Sees The House.", "The man sees the HOUSE."]
    assert translator.translate(lines) == [
        "Der Mann sieht das Haus",
        "DER MANN SIEHT DAS HAUS.",
        "Der Mann sieht das Haus.",
        "Der Mann sieht das Haus.",
    ]


def test_a_sentence_longer_than_any_in_training_is_cut_at_its_commas(shown):
    line = (
        ", ".join(f"the man sees {word} house" for word in ["a", "the", "no", "my", "one", "this", "his", "her"] * 2)
        + "."
    )
    assert shown.translate([line])[0].lower() == line
    assert len(shown.seen) > 1 and all(sentence[-1] in ",." and sentence[:3] == "The" for sentence in shown.seen)


@pytest.mark.parametrize(
    ("source", "translation", "expected"),
    [
        ("Which dogs?", "Welche Hunde Welche Hunde?", "Welche Hunde?"),
        ("Great!", "Toll, toll!", "Toll!"),
        ("a man in red", "ein Mann und ein Mann und ein Mann in Rot", "ein Mann und ein Mann in Rot"),
        ("ha", "Hahahahahahaha 1000000", "Hahaha 1000000"),
        ("the woman who sees the cat", "die Frau, die die Katze sieht", None),
        ("no no no", "nein nein nein", None),
        ("A dog and a dog and a dog", "Ein Hund und ein Hund und ein Hund", None),
    ],
)
def test_loops_go_and_what_the_source_repeats_stays(source, translation, expected):
    found = without_loops(translation, source)
    assert found == translation if expected is None else len(found) <= len(expected)
    assert found.split()[-1].lower().strip("!") == translation.split()[-1].lower().strip("!")


def test_a_poor_model_does_not_loop(poor):
    for line in poor.translate(["2. WHICH DOGS?", "Great! Bye.", "zzz qqq xxx www yyy kkk jjj"]):
        for sentence in re.split(r"[.!?]", line):
            assert not re.search(r"\b(\w+ \w+) \1\b|\b(\w+) \2 \2\b", sentence, re.IGNORECASE), line


def test_terms_reach_the_translator_through_every_interface(bundles, translator, tmp_path, capsys):
    line, terms = "The man sees the house and the Red Dog.", {"house": "Villa", "Red Dog": "Red Dog"}
    (expected,) = translator.translate([line], terms)
    assert "Villa" in expected and "Red Dog" in expected and "Haus" not in expected
    assert "Villa" not in translator.translate(["The household and http://a.b/house"], terms)[0]
    assert TranslationModel(bundles["good"].folder).predict({"text": [line], "terms": terms}) == [expected]
    (tmp_path / "line").write_text(line)
    (tmp_path / "terms.csv").write_text("de;en\nVilla;house\n")
    (tmp_path / "terms.txt").write_text("house\tVilla\r\n\nRed Dog\n")
    for options in (["--terms", "terms.csv", "--keep", "Red Dog"], ["--terms", "terms.txt"]):
        main(["translate", str(bundles["good"].folder), "--input", "line", *options])
        assert capsys.readouterr().out == f"{expected}\n"


@pytest.mark.parametrize("term", ["café noir", "cafe\u0301 noir", "café\u00a0noir", " café  noir "])
@pytest.mark.parametrize("written", ["café noir", "Cafe\u0301 noir", "café\u202fnoir"])
def test_a_term_matches_however_its_spaces_and_accents_are_encoded(term, written):
    for output, expected in (("black coffee", "black coffee"), ("", written), (term, written)):
        found = Glossary({term: output}).merge(f"Un {written}, merci.", [])
        assert found == [Span(3, 3 + len(written), Role.WORD, expected)]


def test_a_list_of_terms_may_have_a_header_and_notes_but_not_be_empty(tmp_path):
    (tmp_path / "terms.txt").write_text("EN\tDE\tNote\nhouse\tVilla\tonly in adverts\nAcme\t\ta brand\n")
    assert read_terms("terms.txt", Direction("en", "de")) == {"house": "Villa", "Acme": ""}
    for name, text in (("blank.txt", "\n\n"), ("one-sided.csv", "en,de\n,Villa\n,Hund\n")):
        (tmp_path / name).write_text(text)
        with pytest.raises(InputError, match=name):
            read_terms(name, Direction("en", "de"))


def test_the_command_prints_n_best_lists_as_json(bundles, translator, tmp_path, capsys):
    (tmp_path / "line").write_text("The dog sees a house.\n\n")
    main(["translate", str(bundles["good"].folder), "--input", "line", "--json", "--set", "decode.n_best=3"])
    first, blank = map(json.loads, capsys.readouterr().out.splitlines())
    assert first == [one._asdict() for one in next(translator.n_best(["The dog sees a house."], count=3))]
    assert (len(first), blank) == (3, [{"text": "", "score": 0}])


def test_n_best_lists_of_a_paragraph_add_up_its_sentences(translator):
    lines = ["The dog sees a house.", "The cat sees a book."]
    first, second, both = translator.n_best([*lines, " ".join(lines)], count=3)
    expected = sorted(
        ((f"{a.text} {b.text}", a.score + b.score) for a in first for b in second), key=lambda one: -one[1]
    )
    assert both == [(text, pytest.approx(score, abs=1e-4)) for text, score in expected[:3]]
