import csv
import gzip
import io
import json
from xml.sax.saxutils import escape

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nmt_core.data.corpus import Corpus
from nmt_core.data.direction import Direction
from nmt_core.data.text import normalise
from nmt_core.errors import InputError
from tests.helpers import write_sides

PAIRS = [("Good day", "Schöne Grüße"), ("null", "NA"), ("1.0", "1.0"), ('Say "hi", please', 'Sag "hallo"; bitte')]
ENGLISH = ["The weather is very nice today", "I would like to have some water", "Where is the nearest train station"]
GERMAN = ["Das Wetter ist heute sehr schön", "Ich möchte gerne etwas Wasser haben", "Wo ist der nächste Bahnhof bitte"]


@pytest.fixture
def read(tmp_path):
    def read(name, content=None, direction="en-de", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        corpus = Corpus.locate(f"{tmp_path}/{name}", Direction.parse(direction), tmp_path, **options)
        read.last = corpus.reading()
        return list(corpus.read(read.last))

    return read


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def tabbed(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def tmx(units, prologue=""):
    variants = (
        "".join(f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in unit.items()) for unit in units
    )
    return f'{prologue}<tmx version="1.4"><body>{"".join(f"<tu>{unit}</tu>" for unit in variants)}</body></tmx>'


def xliff(units):
    head = '<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2"><file source-language="en-US" target-language="DE">'
    return f"{head}<body>{units}</body></file></xliff>"


def po(entries):
    return 'msgid ""\nmsgstr "Language: de_DE\\n"\n\n' + "\n\n".join(entries)


def parquet(records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), content := io.BytesIO())
    return content.getvalue()


def records(pairs):
    return [{"id": number, "de": de, "en": en} for number, (en, de) in enumerate(pairs)]


def json_lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


def quoted(text):
    return json.dumps(text, ensure_ascii=False)


SAVED = {
    "bare.tsv": tabbed,
    "header.TSV": lambda pairs: tabbed([("DE", "EN-us"), *(pair[::-1] for pair in pairs)]),
    "titled.tsv": lambda pairs: tabbed([("My list", ""), (), *pairs]),
    "credits.txt": lambda pairs: tabbed((*pair, "CC-BY") for pair in pairs),
    "numbered.tsv": lambda pairs: tabbed((str(number), *pair) for number, pair in enumerate(pairs)),
    "spreadsheet.tsv": lambda pairs: table([("src", "trg"), *pairs], dialect="excel-tab"),
    "all_quoted.tsv": lambda pairs: table(pairs, delimiter="\t", quoting=csv.QUOTE_ALL),
    "bare.csv": table,
    "semicolons.csv": lambda pairs: (
        "\ufeffsep=;\r\n" + table([("English", "Deutsch"), (), ("", ""), *pairs], delimiter=";")
    ),
    "titled.csv": lambda pairs: table(
        [("My list", "", ""), (), ("note", "text_en", "German (DE)"), *(("", *pair) for pair in pairs)]
    ),
    "codes_in_rows.csv": lambda pairs: table(
        [
            ("src_lang", "tgt_lang", "source", "target"),
            ("en", "fr", "a", "b"),
            *(("de", "en", de, en) for en, de in pairs),
        ]
    ),
    "reversed.de-en.tsv": lambda pairs: tabbed(pair[::-1] for pair in pairs),
    "flat.jsonl": lambda pairs: json_lines(records(pairs)),
    "nested.json": lambda pairs: json_lines({"translation": one} for one in records(pairs)),
    "array.json": lambda pairs: json.dumps({"data": records(pairs)}),
    "pretty.json": lambda pairs: " ".join(json.dumps({"translation": one}, indent=2) for one in records(pairs)),
    "flat.parquet": lambda pairs: parquet(records(pairs)),
    "nested.parquet": lambda pairs: parquet([{"translation": one} for one in records(pairs)]),
    "memory.tmx": lambda pairs: tmx({"de-DE": escape(de), "fr": "x", "EN-US": escape(en)} for en, de in pairs),
    "utf16.tmx": lambda pairs: tmx({"eng": escape(en), "deu": escape(de)} for en, de in pairs).encode("utf-16"),
    "memory.tmx.gz": lambda pairs: gzip.compress(SAVED["memory.tmx"](pairs).encode()),
    "one.xlf": lambda pairs: xliff(
        "".join(
            f"<trans-unit><source>{escape(en)}</source><target>{escape(de)}</target></trans-unit>" for en, de in pairs
        )
    ),
    "two.xliff": lambda pairs: (
        '<xliff srcLang="de" trgLang="en"><file><unit>'
        + "".join(f"<segment><source>{escape(de)}</source><target>{escape(en)}</target></segment>" for en, de in pairs)
        + "</unit></file></xliff>"
    ),
    "messages.po": lambda pairs: po(f"msgid {quoted(en)}\nmsgstr {quoted(de)}" for en, de in pairs),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_to_save_a_corpus_gives_the_same_pairs(read, name):
    assert read(name, SAVED[name](PAIRS)) == PAIRS


@pytest.mark.parametrize(
    "name", ["header.TSV", "semicolons.csv", "flat.jsonl", "nested.parquet", "memory.tmx", "one.xlf"]
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    st.lists(
        st.text(st.characters(categories=["L", "P", "S", "Z"]) | st.sampled_from("\"\\,;<&'\r\n\t\x85"), max_size=9),
        min_size=1,
    )
)
def test_no_content_shifts_the_alignment(read, name, insides):
    if name.endswith("TSV"):  # which cannot hold these
        insides = [inside.replace("\t", "").replace("\n", "") for inside in insides]
    pairs = [(f"{inside} s{number}", f"t{number} {inside}") for number, inside in enumerate(insides)]
    assert read(name, SAVED[name](pairs)) == [(normalise(en), normalise(de)) for en, de in pairs]


def test_rows_of_the_wrong_width_are_named_and_nothing_lands_in_the_wrong_column(read):
    assert read("c.tsv", "a\tx\nb y\nc\tz\nd\te\tw\nf\tv\n") == [("a", "x"), ("c", "z"), ("f", "v")]
    assert [note.partition(", ")[2][:6] for note in read.last.notes] == ["line 2", "line 4"]
    assert read.last.skipped == {"malformed_row": 2}


def test_an_unclosed_quote_between_tabs_swallows_nothing(read):
    rows = [('"Wait', '"Warte'), ("a", "x"), ('he said"', 'sagte er"'), ('"Go."', '"Geh."')]
    assert read("c.tsv", tabbed(rows)) == rows


def test_unlabelled_columns_are_told_apart_by_their_languages(read):
    assert read("c.tsv", tabbed(zip(GERMAN, ENGLISH, strict=True))) == list(zip(ENGLISH, GERMAN, strict=True))
    assert "swapped" in read.last.notes[0]


def test_columns_can_be_named_or_numbered(read):
    assert read("c.csv", "id,foo,bar\n1,a,x\n2,b,y\n", columns={"en": "BAR", "de": "foo"}) == [("x", "a"), ("y", "b")]
    assert read("c.csv", "a,b,c\n", columns={"en": 3, "de": 1}) == [("c", "a")]


def test_numbers_and_credits_are_not_taken_for_a_language(read):
    assert read("c.csv", "id,English,Indonesian\n1,a,x\n2,b,y\n", "en-id") == [("a", "x"), ("b", "y")]
    rows = [(f"w{number}", line, f"{ENGLISH[0]} ({number})") for number, line in enumerate(GERMAN)]
    assert read("c.tsv", tabbed(rows)) == [row[:2] for row in rows]


def test_norwegian_and_numbers_stay_text(read):
    assert read("c.jsonl", '{"en": 1.0, "no": "null"}\n{"en": "a", "no": null}', "en-no") == [
        ("1.0", "null"),
        ("a", ""),
    ]


def test_inline_codes_are_not_text(read):
    english = 'A <bpt i="1">&lt;b></bpt>big<ept i="1">&lt;/b></ept> <hi>cat</hi><ph>&lt;img alt="<sub>x</sub>"></ph>.'
    assert read("c.tmx", tmx([{"en": english, "de": "Eins<ph>&lt;br/></ph>zwei"}])) == [("A big cat.", "Eins zwei")]


def test_xliff_is_read_by_segment_and_its_unfinished_units_are_counted(read):
    def segments(*texts):
        return " ".join(f'<mrk mtype="seg" mid="{number}">{text}</mrk>' for number, text in enumerate(texts))

    deleted = '<mrk mtype="x-sdl-deleted">alt</mrk>'
    units = f"""
        <trans-unit><source>A. B.</source><seg-source>{segments("A.", "<g>B</g><x/>.")}</seg-source>
          <target>{segments(f"X{deleted}.", "Y.")}</target><alt-trans><target>no</target></alt-trans></trans-unit>
        <trans-unit><source>none</source></trans-unit>
        <trans-unit><source>new</source><target state="new">new</target></trans-unit>
        <group translate="no"><trans-unit><source>code</source><target>code</target></trans-unit></group>
        <trans-unit><source>near</source><target state="needs-review-translation">nah</target></trans-unit>"""
    assert read("c.sdlxliff", xliff(units), "de-en") == [("X.", "A."), ("Y.", "B.")]
    assert read.last.skipped == {"untranslated": 3, "fuzzy": 1}


def test_gettext_plurals_are_pairs_and_fuzzy_and_obsolete_entries_are_not(read):
    entries = [
        'msgid "a file"\nmsgid_plural "%d files"\nmsgstr[0] "eine Datei"\nmsgstr[1] "%d "\n"Dateien"',
        '#, fuzzy\nmsgid "near"\nmsgstr "nah"',
        'msgid "none"\nmsgstr ""',
        '#~ msgid "old"\n#~ msgstr "alt"',
    ]
    assert read("c.po", po(entries), "de-en") == [("eine Datei", "a file"), ("%d Dateien", "%d files")]
    assert read.last.skipped == {"untranslated": 1, "fuzzy": 1}


def test_shared_task_files_are_joined_by_segment_and_lose_their_metadata(read, tmp_path):
    first, second = ('<doc docid="1"><seg id="1"> {} </seg></doc>', '<doc docid="2"><seg id="1">{}</seg></doc>')
    (tmp_path / "test-src.en.sgm").write_text(f"<srcset>{first.format('R & D')}{second.format('b &amp; c')}")
    (tmp_path / "test-ref.de.sgm").write_text(f"<refset>{second.format('y')}{first.format('x')}")
    assert read("test-*.{lang}.sgm") == [("R & D", "x"), ("b & c", "y")]
    write_sides(tmp_path, "talks", EN="<url>http://a</url>\n<title>T</title>\na\n", de="<url>http://a</url>\nx\n")
    assert read("talks.{lang}") == [("a", "x")]
    sides = '<src lang="en"><seg id="1">a</seg></src><ref lang="de"><seg id="1">x</seg></ref>'
    assert read("c.xml", f"<dataset><doc>{sides}</doc></dataset>") == [("a", "x")]


def test_an_external_entity_is_never_loaded(read, tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    prologue = f'<!DOCTYPE tmx [<!ENTITY outside SYSTEM "{(tmp_path / "secret").as_uri()}"><!ENTITY inside "x">]>'
    assert read("c.tmx", tmx([{"en": "a", "de": "&inside;"}], prologue)) == [("a", "x")]
    with pytest.raises(InputError, match="External entities are never loaded"):
        read("c.tmx", tmx([{"en": "a", "de": "&outside;"}], prologue))


LAUGHS = "".join(f'<!ENTITY e{level} "{f"&e{level - 1};" * 10 if level else "ha"}">' for level in range(10))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.xlsx", "PK", r"\.xlsx files are not supported"),
        ("c.tar.gz", "", r"\.tar files are not supported"),
        ("c.en", "a, b\nc\nd\n", r"put \{lang\}"),
        ("c.xml", "<catalog/>", "only TMX, XLIFF"),
        ("c.tmx", "<tmx>\n<body><tu>", "line 2: not well-formed"),
        ("c.tmx", tmx([{"en": "a", "de": "&e9;"}], f"<!DOCTYPE tmx [{LAUGHS}]>"), "not well-formed"),
        ("c.tmx", tmx([{"en-US": "a", "de": "x"}, {"en-GB": "b", "de": "y"}]), "en could be en-GB or en-US"),
        ("c.tmx", tmx([{"en": "a", "fr": "x"}]), "no translated en-de pair .* en, fr"),
        ("c.tmx", tmx([{"en": "a", "de": "Grüße"}]).encode("cp1252"), r"line 1: .*data\.encoding"),
        ("c.csv", "en,de\na,Grüße\n".encode("cp1252"), r"line 2: .*data\.encoding"),
        ("c.json", '[\n{"en": "a", "de": "Grüße"}]'.encode("cp1252"), r"line 2: .*data\.encoding"),
        ("c.csv", 'en,de\na,x\n"b,y\nc,z\n', 'line 3: a cell starts with a "'),
        ("c.csv", "en,fr\na,x\n", r"columns \(en, fr\)"),
        ("c.csv", "en-GB,en-US,de\na,b,x\n", "en could be"),
        ("c.tsv", "id\traw\tnorm\n1\ta\tb\n2\tc\td\n", r"data\.columns"),
        ("c.tsv", "a\tx\nb\n" * 30, "30 of its rows .* lines 2, 4"),
        ("c.jsonl", '{"en": "a", "de": "x"}\n{"en": ', "line 2: not valid JSON"),
        ("c.json", '{"menu": {"open": "Öffnen"}}', "cannot tell which"),
        ("c.parquet", "not parquet", "not a whole Parquet file"),
        ("c.po", po(['msgid "a"\nnonsense']), "line 5: not a valid PO"),
        ("c.csv", "", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_markup_is_never_read_as_lines(read, tmp_path):
    with pytest.raises(InputError, match="this is markup"):
        read(write_sides(tmp_path, "c", en="<?xml version='1.0'?>\n", de="x\n").rpartition("/")[2])
