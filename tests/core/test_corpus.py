import bz2
import gzip
import lzma
import os
import threading
import unicodedata
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nmt_core.data.corpus import Corpus
from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from tests.helpers import write_sides

EN_DE = Direction("en", "de")


def read(pattern, folder, direction=EN_DE, **options):
    return list(Corpus.locate(pattern, direction, folder / "cache", **options))


@pytest.fixture
def server(tmp_path):
    """Serves tmp_path on loopback, and notes the status of each answer."""
    answers = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, code, size=None):
            answers.append(int(code))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{http.server_port}", answers
        http.shutdown()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n\0") | st.sampled_from("\r\x0b\x85\u2028\t")))
)
def test_no_character_inside_a_line_shifts_the_alignment(tmp_path, insides):
    sources = [f"<{inside}> {number}" for number, inside in enumerate(["", *insides])]
    pairs = read(write_sides(tmp_path, "c", en=sources, de=list(range(len(sources)))), tmp_path)
    assert [pair.source.split()[-1] for pair in pairs] == [pair.target for pair in pairs]
    assert len(pairs) == len(sources)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text + "\n \n\n",
        lambda text: text.rstrip("\n"),
        lambda text: text.replace(" ", " \u00a0"),
        lambda text: text.replace("\n", "\r"),
    ],
    ids=["byte-order mark", "CRLF", "decomposed", "blank lines at the end", "no last line end", "spacing", "CR"],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, save):
    pattern = write_sides(tmp_path, "c", en="Good day\nnull\n1.0\n", de=save("Schöne Grüße\nNA\n1.0\n"))
    assert read(pattern, tmp_path) == [("Good day", "Schöne Grüße"), ("null", "NA"), ("1.0", "1.0")]


def test_a_long_file_of_carriage_returns_keeps_every_line(tmp_path):
    lines = [f"line {number}" for number in range(200_000)]
    pattern = write_sides(tmp_path, "c", en="\r".join(lines), de="\n".join(lines))
    assert read(pattern, tmp_path) == list(zip(lines, lines, strict=True))


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("xz", lzma), ("bz2", bz2), ("GZ", gzip)])
def test_compressed_files_are_read_and_cut_ones_refused(tmp_path, suffix, library):
    for language in EN_DE:
        (tmp_path / f"c.{language}.{suffix}").write_bytes(library.compress(f"{language}\n".encode()))
    assert read(f"{tmp_path}/c.{{lang}}.{suffix}", tmp_path) == [("en", "de")]
    (tmp_path / f"c.de.{suffix}").write_bytes(library.compress(b"de\n" * 1000)[:-9])
    with pytest.raises(InputError, match=f"c.de.{suffix}: cannot be read"):
        read(f"{tmp_path}/c.{{lang}}.{suffix}", tmp_path)


def test_pair_stands_for_the_direction_in_either_order(tmp_path):
    write_sides(tmp_path, "c.en-de", en="a", de="x")
    assert read(f"{tmp_path}/c.{{pair}}.{{lang}}", tmp_path, Direction("de", "en")) == [("x", "a")]


@pytest.mark.parametrize(
    ("en", "de", "message"),
    [
        (["a"] * 1000, ["x"] * 999, r"c\.en has 1,000 lines but .*c\.de has 999"),
        ("a\nb\n\n\n", "x\n\n\n", r"has 2 lines but .* has 1"),
        ("a\nb\n", b"x\nGr\xfc\xdfe\n", r"c\.de, line 2: .*data\.encoding"),
        ("a\n", "x\n".encode("utf-16"), r"c\.de, line 1: .*data\.encoding"),
        ("a\r" + "b" * 3_000_000, "x\ry", "line 2: over 1,000,000 characters"),
        ("", "\n", "are empty"),
        ("a" * 1_000_001, "x", "line 1: over 1,000,000 characters"),
    ],
    ids=[
        "unequal",
        "unequal before blank lines",
        "latin-1",
        "utf-16",
        "huge after a carriage return",
        "empty",
        "one huge line",
    ],
)
def test_a_faulty_corpus_is_refused_with_its_cause(tmp_path, en, de, message):
    with pytest.raises(InputError, match=message):
        read(write_sides(tmp_path, "c", en=en, de=de), tmp_path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_when_named(tmp_path, encoding):
    pattern = write_sides(tmp_path, "c", en="Hi\n".encode(encoding), de="Grüße\n".encode(encoding))
    assert read(pattern, tmp_path, encoding=encoding) == [("Hi", "Grüße")]


def test_a_url_is_downloaded_once_and_again_when_it_changes(tmp_path, server):
    url, answers = server
    for language, text in (("en", b"a\n"), ("de", b"x\n")):
        (tmp_path / f"c.de-en.{language}.gz").write_bytes(gzip.compress(text))
    pattern = f"{url}/c.{{pair}}.{{lang}}.gz"
    assert read(pattern, tmp_path) == read(pattern, tmp_path) == [("a", "x")]
    assert [status for status in answers if status != 404] == [200, 200, 304, 304]

    changed = tmp_path / "c.de-en.de.gz"
    changed.write_bytes(gzip.compress(b"y\n"))
    os.utime(changed, (2**32, 2**32))
    assert read(pattern, tmp_path) == [("a", "y")]


def test_a_missing_url_is_named_without_its_secrets(tmp_path, server):
    with pytest.raises(InputError, match=r"found no http://127\.0\.0\.1:\d+/c\.en\. ") as refusal:
        read(server[0].replace("://", "://me:hunter2@") + "/c.{lang}?token=hunter2", tmp_path)
    assert "hunter2" not in str(refusal.value)
