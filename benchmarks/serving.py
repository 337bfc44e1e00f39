"""`nmtsweep serve` under 32 clients, beside the batch command, with a promotion in mid-load."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import nmtsweep
from benchmarks.decoding import FAST, TRANSFORMER
from benchmarks.harness import Figures, argument_parser, multi30k
from benchmarks.specimens import Specimen
from nmt_core.bundle import Bundle
from tasks.decisions import Decision
from tasks.models import open_registry
from tasks.workspace import Workspace

_NMTSWEEP = [sys.executable, "-m", "nmtsweep"]
_CLIENTS = 32


def crown(folder: Path, previous: int | None) -> int:
    registry, bundle = open_registry(), Bundle.open(folder)
    version = registry.register(bundle.direction, bundle, None)
    decision = Decision(direction="en-de", action="promoted", reason="", version=version, previous_version=previous)
    return registry.commit(decision).version or 0


def batch_seconds(lines: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(
        [*_NMTSWEEP, "translate", "en-de"], input="\n".join(lines), text=True, check=True, capture_output=True
    )
    return time.perf_counter() - started


def ask_each(port: int, lines: list[str]) -> Counter[int | None]:
    """One request for each line, in turn. Counts the answers by version, and failures as None."""
    connection = HTTPConnection("127.0.0.1", port)
    versions = Counter[int | None]()
    for line in lines:
        body = json.dumps({"q": line, "source": "en", "target": "de"}).encode()
        connection.request("POST", "/translate", body, {"Content-Type": "application/json"})
        versions[json.load(connection.getresponse()).get("model", {}).get("version")] += 1
    return versions


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--lines", type=int, default=6400)
    arguments, figures = parser.parse_args(), Figures()
    specimen = Specimen.trained(multi30k(arguments.data), "en-de", TRANSFORMER, 300)
    lines = [pair.source for pair in specimen.prepared.pairs("train")][: arguments.lines]
    fast = {f"decode.{key}": value for key, value in FAST.items()}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(_CLIENTS) as clients:
        os.environ["NMTSWEEP_HOME"] = f"{folder}/workspace"
        Workspace.open()
        first = crown(nmtsweep.export(specimen.bundle.folder, f"{folder}/first", fast), None)
        second = nmtsweep.export(specimen.bundle.folder, f"{folder}/second", fast | {"decode.length_penalty": 1.1})
        start_up = min(batch_seconds(lines[:1]) for _ in range(2))
        whole = batch_seconds(lines)
        figures["command_sentences_per_second"] = len(lines) / whole
        figures["command_without_start_up_sentences_per_second"] = len(lines) / (whole - start_up)

        with subprocess.Popen([*_NMTSWEEP, "serve", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                port = int(re.findall(r":(\d+)", server.stderr.readline())[0])
                ask_each(port, lines[:5])
                started = time.perf_counter()
                ask_each(port, lines[:100])
                figures["one_client_milliseconds"] = 10 * (time.perf_counter() - started)
                for promotes in (False, True):
                    started = time.perf_counter()
                    answers = [clients.submit(ask_each, port, lines[own::_CLIENTS]) for own in range(_CLIENTS)]
                    if promotes:
                        time.sleep(2)
                        crown(second, first)
                    versions = sum((answer.result() for answer in answers), Counter[int | None]())
                    if not promotes:
                        figures["serve_sentences_per_second"] = len(lines) / (time.perf_counter() - started)
            finally:
                server.terminate()
    for name in ("command", "command_without_start_up"):
        figures[f"serve_over_{name}_ratio"] = (
            figures["serve_sentences_per_second"] / figures[f"{name}_sentences_per_second"]
        )
    figures["promotion_failed_requests"] = versions[None]
    figures["promotion_answers_by_the_new_champion"] = versions[first + 1]
    figures.finish(arguments.json)


if __name__ == "__main__":
    main()
