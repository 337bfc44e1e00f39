"""One real `nmtsweep serve`, on loopback."""

import os
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from unittest.mock import patch

import httpx
import pytest
from libretranslatepy import LibreTranslateAPI

import nmt_core
import nmtsweep
from nmt_core.bundle import Bundle
from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from tasks.decisions import Decision
from tasks.models import open_registry
from tests.project import Project, wait_for

SENTENCE = "The man sees the house."


@contextmanager
def serving(project, *arguments):
    process = project.start("serve", "--port", 0, *arguments)
    yield re.search(r"http://\S+\d", process.stderr.readline())[0]
    process.terminate()
    project.finish(process)


@pytest.fixture(scope="module")
def site(tmp_path_factory, corpus, blank_workspace, bundles):
    """It has the fair model for en-de, and the good one under the name of en-pt_BR."""
    project = Project(tmp_path_factory.mktemp("served"), corpus, blank_workspace)
    with closing(project), patch.dict(os.environ, NMTSWEEP_HOME=str(project.home)):
        nmtsweep.promote("en-de", bundles["fair"].folder, f"{corpus}/generated-gate.{{lang}}")
        good, registry = bundles["good"], open_registry()
        files = {name: good.file(name) for name in good.manifest.files}
        other = Bundle.write(
            project.folder / "other", good.manifest.model_copy(update={"directions": ["en-pt_BR"]}), files
        )
        version = registry.register(Direction("en", "pt_BR"), other, None)
        registry.commit(
            Decision(direction="en-pt_BR", action="promoted", reason="", version=version, previous_version=None)
        )
        with serving(project, "--max-models", 1) as project.url:
            yield project


def post(url, **fields):
    return httpx.post(
        f"{url}/translate", json={"q": SENTENCE, "source": "en", "target": "de"} | fields, timeout=60, trust_env=False
    )


def test_a_published_client_works_unchanged(site, bundles, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    client = LibreTranslateAPI(site.url)
    assert (
        client.translate(SENTENCE, "en", "pt-BR")
        == client.translate(SENTENCE, "auto", "PT")
        == "Der Mann sieht das Haus."
    )
    assert client.languages() == [
        {"code": "de", "name": "German", "targets": []},
        {"code": "en", "name": "English", "targets": ["de", "pt-BR"]},
        {"code": "pt-BR", "name": "Portuguese (BR)", "targets": []},
    ]
    assert client.detect("Der Mann sieht das Haus.")[0]["language"] == "de"


def test_lists_alternatives_terms_and_markup(site, bundles):
    texts, terms = [f"<p>{SENTENCE}</p>\n\n{SENTENCE} @sam", ""], {"house": "Villa"}
    answer = post(site.url, q=texts, target="pt-BR", alternatives=2, terms=terms, format="html").json()
    expected = list(nmt_core.load(bundles["good"].folder).n_best(texts, terms, 3))
    assert answer["translatedText"] == [ranked[0].text for ranked in expected]
    assert answer["alternatives"] == [[one.text for one in ranked[1:]] for ranked in expected]
    assert answer["model"] == {"direction": "en-pt_BR", "version": 1}


def test_no_more_models_than_allowed_stay_in_memory(site):
    for target in ("pt-BR", "de"):
        post(site.url, target=target).raise_for_status()
    assert list(httpx.get(f"{site.url}/health", trust_env=False).json()["loaded"]) == ["en-de"]


def test_bad_requests_are_refused_with_their_cause(site):
    for fields, status, cause in [
        ({"target": "xx"}, 400, "en to xx is not supported"),
        ({"q": None}, 400, "q:"),
        ({"q": "a" * 100_001}, 413, "limit of 100,000"),
    ]:
        answer = post(site.url, **fields)
        assert answer.status_code == status and cause in answer.json()["error"]
    with httpx.Client(base_url=site.url, trust_env=False) as client:
        assert client.post("/translate", content="[", headers={"content-type": "application/json"}).status_code == 400
        for header in ({"origin": "https://example.org"}, {"host": "example.org"}):
            assert client.get("/languages", headers=header).status_code == 403
    with socket.create_connection(("127.0.0.1", httpx.URL(site.url).port), timeout=30) as connection:
        connection.sendall(b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n")
        assert b" 413 " in connection.recv(100), "before any of the body is sent"


def test_a_promotion_and_a_rollback_in_mid_load_fail_no_request(site, bundles, prepared, corpus, monkeypatch):
    monkeypatch.setenv("NMTSWEEP_HOME", str(site.home))
    lines, answers, over = [pair.source for pair in prepared.pairs("test")][:8], [], threading.Event()
    expected = {
        number: nmt_core.load(bundles[name].folder).translate(lines) for number, name in ((1, "fair"), (2, "good"))
    }

    wrong = []

    def ask(place):
        with httpx.Client(base_url=site.url, trust_env=False, timeout=60) as client:
            while not over.wait(0.02):
                answer = client.post("/translate", data={"q": lines[place], "source": "en", "target": "de"}).json()
                answers.append(version := answer["model"]["version"])
                wrong.extend({answer["translatedText"]} - {expected[version][place]})

    with ThreadPoolExecutor(8) as pool:
        clients = pool.map(ask, range(8))
        try:
            wait_for(lambda: answers[-1:] == [1], 60)
            assert nmtsweep.promote("en-de", bundles["good"].folder, f"{corpus}/generated-gate.{{lang}}").promoted
            wait_for(lambda: answers[-1] == 2, 60)
            nmtsweep.rollback("en-de")
            wait_for(lambda: answers[-1] == 1, 60)
        finally:
            over.set()
            list(clients)
    assert wrong == []


def test_another_address_needs_a_key_and_a_key_is_checked(site, monkeypatch):
    monkeypatch.delenv("NMTSWEEP_API_KEY", raising=False)
    monkeypatch.setattr("nmtsweep.serving.server.listen", None)  # so that a broken guard could bind nothing
    with pytest.raises(InputError, match="needs an API key"):
        nmtsweep.serve(host="0.0.0.0")
    monkeypatch.setitem(site.env, "NMTSWEEP_API_KEY", "hunter2")
    with serving(site) as url:
        assert [post(url, api_key=key).status_code for key in ("", "hunter3", "hunter2")] == [403, 403, 200]
