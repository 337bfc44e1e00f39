"""Each feature through each way to reach it, beside the bare core, on a small input and a large one.

Every row is a new process, so its start-up counts.
"""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, product
from pathlib import Path
from statistics import median

import httpx
import psutil

import nmtsweep
from benchmarks.harness import Figures, beside, multi30k, run_parts
from benchmarks.specimens import Specimen
from benchmarks.sweeps import NMTSWEEP, new_workspace, services, write_sweep
from nmt_core.data.lines import file_lines
from nmt_core.files import remove
from nmt_core.schema import Settings, read_yaml
from tasks.studies import studies_in, trials
from tasks.workspace import Workspace

_FAST = {"decode.precision": "int8", "decode.shortlist": 32}
_SECONDS_TO_SETTLE = 4
_ROUNDS = 3
_SIZES = {"small": 1, "large": 20_000}
# A process inherits its parent's peak memory, so a small one starts each command.
_LAUNCHER = """import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""
_READ = "lines = open(sys.argv[1]).read().splitlines()\n"
_TRAIN = """from pathlib import Path
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.preparation import prepare
from nmt_core.data.sources import Sources
from nmt_core.evaluation import evaluate
from nmt_core.runtime.devices import describe, open_device
from nmt_core.sizing import Sizing
from nmt_core.training.run import start_run
from nmt_core.translator import Translator
cache = Path("workspace/cache")
prepared = prepare(Sources.locate(DataConfig(train="large.{lang}"), Direction("en", "de"), cache), cache)
config = Sizing.of(prepared.summary, describe(open_device()), None, 100).configure({"train.max_updates": 100})
(run := start_run(prepared, config, Path("output/checkpoint"))).run()
evaluate(Translator.open(run.write_bundle(Path("output/model"))), prepared.rows("dev"))"""
_SCRIPTS = {
    "translate": {
        "core": f"import sys, nmt_core\n{_READ}nmt_core.load('model').translate(lines)",
        "python": f"import sys, nmtsweep\n{_READ}nmtsweep.translate('en-de', lines)",
        "mlflow": f"import sys, tasks, mlflow\n{_READ}mlflow.set_tracking_uri('sqlite:///workspace/mlflow.db')\n"
        "mlflow.pyfunc.load_model('models:/nmtsweep-en-de@champion').predict(lines)",
    },
    "evaluate": {
        "core": f"import sys, nmt_core\nfrom nmt_core.evaluation import evaluate\n{_READ}"
        "evaluate(nmt_core.load('model'), zip(lines, open(sys.argv[1][:-2] + 'de').read().splitlines()))",
        "python": "import sys, nmtsweep\nnmtsweep.evaluate('en-de', sys.argv[1][:-2] + '{lang}')",
    },
    "train": {
        "core": _TRAIN,
        "python": "import nmtsweep\n"
        "nmtsweep.train('en-de', 'large.{lang}', None, 'output', {'train.max_updates': 100})",
    },
}


def _measure(figures: Figures, commands: Mapping[str, Sequence[object]], work: Path, rounds: int = 1) -> None:
    """The commands take turns, each round from the next one on, and the median of each counts."""
    results: dict[str, list[list[float]]] = {label: [] for label in commands}
    turns = [*commands.items()]
    for label, command in chain.from_iterable(turns[first:] + turns[:first] for first in range(rounds)):
        remove(work / "output")
        launched = subprocess.check_output([sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)], cwd=work)
        results[label].append([*map(float, launched.split())])
    for label, each in results.items():
        figures[f"{label}_seconds"], figures[f"{label}_megabytes"] = map(median, zip(*each, strict=True))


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
        nmtsweep.sweep(file := _brief_sweep(work, "brief"))
        everyday: dict[str, list[object]] = {
            "help": ["--help"],
            "champions": ["champions"],
            "history": ["history", "en-de"],
            "promote": ["promote", "en-de", "model", "--data", "gate.{lang}"],
            "export": ["export", "en-de", "--output", "output"],
            "gc": ["gc"],
            "init": ["init", "output"],
            "report": ["report", "brief"],
            "dry_run": ["sweep", file, "--dry-run"],
            "finished_sweep": ["sweep", file],
            "schedule": ["schedule", file],
        }
        _measure(figures, {name: [*NMTSWEEP, *arguments] for name, arguments in everyday.items()}, work)
        for size, verb in product(_SIZES, ("show", "check")):
            command = [*NMTSWEEP, "corpus", verb, f"{size}.{{lang}}", "--direction", "en-de"]
            _measure(figures, {f"{size}_corpus_{verb}": command}, work)


def translation(folder: Path, figures: Figures) -> None:
    with _champion(folder) as work:
        for size in _SIZES:
            _measure_ways(figures, work, "translate", size, ["en-de", "--input", f"{size}.en"])
        _over_http(figures, work)
    _add_ratios(figures, "translate")


def evaluation(folder: Path, figures: Figures) -> None:
    with _champion(folder) as work:
        for size in _SIZES:
            _measure_ways(figures, work, "evaluate", size, ["en-de", "--data", f"{size}.{{lang}}"])
        with _prefect() as run:
            for size in _SIZES:
                submitted = run("evaluate/evaluate", {"model": "en-de", "data": f"{work}/{size}.{{lang}}"})
                figures[f"{size}_evaluate_prefect_seconds"] = time.time() - submitted
    _add_ratios(figures, "evaluate")


def training(folder: Path, figures: Figures) -> None:
    """100 updates on prepared text, and then scoring dev."""
    with _champion(folder) as work:
        nmtsweep.train("en-de", f"{work}/large.{{lang}}", None, work / "output", {"train.max_updates": 1})
        arguments = ["--direction=en-de", "--train=large.{lang}", "--output=output", "--set=train.max_updates=100"]
        _measure_ways(figures, work, "train", "large", arguments)
    _add_ratios(figures, "train")


def _measure_ways(figures: Figures, work: Path, verb: str, size: str, arguments: list[str]) -> None:
    ways = {way: [sys.executable, "-c", script, f"{size}.en"] for way, script in _SCRIPTS[verb].items()}
    ways["command"] = [*NMTSWEEP, verb, *arguments]
    _measure(figures, {f"{size}_{verb}_{way}": command for way, command in ways.items()}, work, _ROUNDS)


def _add_ratios(figures: Figures, verb: str) -> None:
    for name in [*figures]:
        if re.fullmatch(rf"large_{verb}_(?!core)\w+_seconds", name):
            figures[name.replace("seconds", "ratio")] = figures[f"large_{verb}_core_seconds"] / figures[name]


def first_trial(folder: Path, figures: Figures) -> None:
    """From submitting a sweep to its first trial's start, on prepared text and with the services up."""

    def delay(way: str, name: str) -> float:
        file = _brief_sweep(work, name)
        if way == "prefect":
            submitted = run("sweep/sweep", read_yaml(file))
        else:
            time.sleep(_SECONDS_TO_SETTLE)
            submitted = time.time()
            subprocess.run([*NMTSWEEP, "sweep", str(file)], check=True, capture_output=True)
        studies = studies_in(Workspace.open())
        began = trials(studies.open(studies.names(f"{name}/")[0]))[0].datetime_start
        assert began
        return began.timestamp() - submitted

    with _champion(folder) as work, _prefect() as run:
        delay("prefect", "preparing")
        for way in ("prefect", "command"):
            figures[f"first_trial_{way}_seconds"] = median(delay(way, f"{way} {turn}") for turn in range(_ROUNDS))


def _brief_sweep(work: Path, name: str) -> Path:
    data = {"train": f"{work}/large.{{lang}}", "dev": f"{work}/gate.{{lang}}", "gate": f"{work}/small.{{lang}}"}
    return write_sweep(work, name, ["en-de"], data, budget={"trials": 1}, fixed={"train.max_updates": 5})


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


@contextmanager
def _prefect() -> Iterator[Callable[[str, Settings], float]]:
    """With the services up, yields a function that runs a deployment to its end and says when it was submitted."""

    def run(deployment: str, parameters: Settings) -> float:
        time.sleep(_SECONDS_TO_SETTLE)
        found, submitted = api.get(f"deployments/name/{deployment}").json()["id"], time.time()
        own = api.post(f"deployments/{found}/create_flow_run", json={"parameters": parameters}).json()["id"]
        while (state := api.get(f"flow_runs/{own}").json()["state_type"]) != "COMPLETED":
            if state in ("FAILED", "CRASHED"):
                raise RuntimeError(f"{deployment} failed")
            time.sleep(0.2)
        return submitted

    user, _, password = Workspace.open().login.partition(":")
    with (
        services() as (address, _),
        httpx.Client(base_url=f"{address}/api", auth=(user, password), timeout=60, trust_env=False) as api,
    ):
        yield run


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (commands, translation, evaluation, training, first_trial)})
