"""Each feature through each way to reach it, beside the bare core, on a small input and a large one.

Every row is a new process, so its start-up counts.
"""

import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import psutil

import nmtsweep
from benchmarks.harness import Figures, beside, multi30k, run_parts
from benchmarks.specimens import Specimen
from benchmarks.sweeps import NMTSWEEP, new_workspace, services, write_sweep
from nmt_core.data.lines import file_lines
from tasks.studies import studies_in, trials
from tasks.workspace import Workspace

_FAST = {"decode.precision": "int8", "decode.shortlist": 32}
_SECONDS_TO_SETTLE = 8
_SIZES = {"small": 1, "large": 20_000}
# A process inherits its parent's peak memory, so a small one starts each command.
_LAUNCHER = """import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""
_READ = "lines = open(sys.argv[1]).read().splitlines()\n"
_SCRIPTS = {
    "translate_core": f"import sys, nmt_core\n{_READ}nmt_core.load('model').translate(lines)",
    "translate_python": f"import sys, nmtsweep\n{_READ}nmtsweep.translate('en-de', lines)",
    "translate_mlflow": f"import sys, tasks, mlflow\n{_READ}mlflow.set_tracking_uri('sqlite:///workspace/mlflow.db')\n"
    "mlflow.pyfunc.load_model('models:/nmtsweep-en-de@champion').predict(lines)",
    "evaluate_core": f"import sys, nmt_core\nfrom nmt_core.evaluation import evaluate\n{_READ}"
    "evaluate(nmt_core.load('model'), zip(lines, open(sys.argv[1][:-2] + 'de').read().splitlines()))",
    "evaluate_python": "import sys, nmtsweep\nnmtsweep.evaluate('en-de', sys.argv[1][:-2] + '{lang}')",
}


def _measure(figures: Figures, label: str, command: Sequence[object], work: Path) -> None:
    launched = subprocess.check_output([sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)], cwd=work)
    figures[f"{label}_seconds"], figures[f"{label}_megabytes"] = map(float, launched.split())


@contextmanager
def _champion(folder: Path) -> Iterator[Path]:
    """A workspace with a model of captions, and everyday sentences that it never saw as small.LANG and large.LANG."""
    specimen = Specimen.trained(multi30k(folder), "en-de", {}, 100)
    tatoeba = beside(folder, "tatoeba-small")
    with new_workspace() as work:
        for side, language in enumerate(("en", "de")):
            path = next(tatoeba.glob(f"train.en-de.{language}*")) if tatoeba else None
            lines = (
                list(file_lines(path, path.name)) if path else [pair[side] for pair in specimen.prepared.pairs("train")]
            )
            for size, count in {**_SIZES, "gate": 500}.items():
                (work / f"{size}.{language}").write_text("\n".join(lines[-count:]), encoding="utf-8")
        nmtsweep.promote(
            "en-de", nmtsweep.export(specimen.bundle.folder, work / "model", _FAST), f"{work}/gate.{{lang}}"
        )
        yield work


def commands(folder: Path, figures: Figures) -> None:
    with _champion(folder) as work:
        for arguments in (
            ["--help"],
            ["champions"],
            ["history", "en-de"],
            ["promote", "en-de", "model", "--data", "gate.{lang}"],
            ["export", "en-de", "--output", "exported"],
            ["gc"],
            ["init"],
        ):
            _measure(figures, arguments[0].strip("-"), [*NMTSWEEP, *arguments], work)
        for size in _SIZES:
            for name, script in _SCRIPTS.items():
                _measure(figures, f"{size}_{name}", [sys.executable, "-c", script, f"{size}.en"], work)
            corpus = f"{size}.{{lang}}"
            for name, arguments in {
                "translate": ["translate", "en-de", "--input", f"{size}.en"],
                "evaluate": ["evaluate", "en-de", "--data", corpus],
                "corpus_show": ["corpus", "show", corpus, "--direction", "en-de"],
                "corpus_check": ["corpus", "check", corpus, "--direction", "en-de"],
            }.items():
                _measure(figures, f"{size}_{name}_command", [*NMTSWEEP, *arguments], work)
        _over_http(figures, work)
        with services() as (prefect, _):
            _through_prefect(figures, work, prefect)
    for name in [*figures]:
        if hit := re.fullmatch(r"(large_(?:translate|evaluate))_(?!core)\w+_seconds", name):
            figures[name.replace("seconds", "ratio")] = figures[f"{hit[1]}_core_seconds"] / figures[name]


def _over_http(figures: Figures, work: Path) -> None:
    """From one client, in requests of 2,000 lines, to a server that is running."""
    with subprocess.Popen([*NMTSWEEP, "serve", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            address = re.findall(r"http://\S+\d", server.stderr.readline())[0]
            for size in ("gate", *_SIZES):
                lines = (work / f"{size}.en").read_text().splitlines()
                started = time.perf_counter()
                for start in range(0, len(lines), 2000):
                    body = {"q": lines[start : start + 2000], "source": "en", "target": "de"}
                    httpx.post(f"{address}/translate", json=body, timeout=120, trust_env=False).raise_for_status()
                if size in _SIZES:
                    figures[f"{size}_translate_http_seconds"] = time.perf_counter() - started
            figures["http_megabytes"] = psutil.Process(server.pid).memory_info().rss / 2**20
        finally:
            server.terminate()


def _through_prefect(figures: Figures, work: Path, address: str) -> None:
    user, _, password = Workspace.open().login.partition(":")
    with httpx.Client(base_url=f"{address}/api", auth=(user, password), timeout=60, trust_env=False) as api:

        def run(deployment: str, **parameters: Any) -> float:
            """Returns when it was submitted."""
            time.sleep(_SECONDS_TO_SETTLE)
            found = api.get(f"deployments/name/{deployment}").json()["id"]
            submitted = time.time()
            own = api.post(f"deployments/{found}/create_flow_run", json={"parameters": parameters}).json()["id"]
            while (state := api.get(f"flow_runs/{own}").json()["state_type"]) != "COMPLETED":
                if state in ("FAILED", "CRASHED"):
                    raise RuntimeError(f"{deployment} failed")
                time.sleep(0.2)
            return submitted

        for size in _SIZES:
            submitted = run("evaluate/evaluate", model="en-de", data=f"{work}/{size}.{{lang}}")
            figures[f"{size}_evaluate_prefect_seconds"] = time.time() - submitted
        data, fixed = {"train": f"{work}/large.{{lang}}"}, {"train.max_updates": 5}
        for name in ("preparing", "prefect", "command"):
            sweep: dict[str, Any] = {
                "name": name,
                "directions": ["en-de"],
                "data": data,
                "budget": {"trials": 1},
                "fixed": fixed,
            }
            if name == "command":
                submitted = time.time()
                subprocess.run([*NMTSWEEP, "sweep", str(write_sweep(work, **sweep))], check=True, capture_output=True)
            else:
                submitted = run("sweep/sweep", **sweep)
            studies = studies_in(Workspace.open())
            began = trials(studies.open(studies.names(f"{name}/")[0]))[0].datetime_start
            assert began
            figures[f"first_trial_{name}_seconds"] = began.timestamp() - submitted


if __name__ == "__main__":
    run_parts(__doc__, {"commands": commands})
