"""The Python interface. The command line is a thin layer over it.

Each function imports what it needs when it is called: torch, Prefect and MLflow take seconds each, and
no verb needs all three. `settings` are what --set gives, such as {"decode.beam_size": 1}.
"""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from nmt_core.errors import InputError
from nmtsweep.own_packages import own_packages

if TYPE_CHECKING:
    from nmt_core.data.check import Check
    from nmt_core.data.sources import Sources
    from nmt_core.data.splits import Pair
    from nmt_core.evaluation import Evaluation
    from nmt_core.translator import Translator
    from nmtsweep.single_model import Trained
    from tasks.catalogue import Champion
    from tasks.cleanup import Garbage
    from tasks.config import Alias
    from tasks.decisions import Decision
    from tasks.planning import Plan
    from tasks.results import SweepResult
    from tasks.workspace import Workspace

Settings = Mapping[str, Any]
Model = str | Path
"""A direction (for its champion, or with @fast), a bundle folder, or an MLflow model URI."""


def init(folder: str | Path = ".") -> Path:
    """Write a commented sweep file."""
    file = Path(folder) / "sweep.yaml"
    if file.exists():
        raise InputError(f"{file} already exists, and is never overwritten. Edit it, or name another folder.")
    file.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(Path(__file__).with_name("template.yaml"), file)


@own_packages()
def plan(file: str | Path, settings: Settings = {}) -> dict[str, Any]:
    """Check a sweep file and say what it would do, with rough estimates for this machine. Nothing is trained."""
    from tasks.estimates import outline

    return outline(_checked(file, settings)[1])


@own_packages()
def sweep(file: str | Path, settings: Settings = {}) -> SweepResult:
    """Run a sweep to its end. Run again, it resumes. A failed direction has `error` set in the result."""
    from tasks.lanes import spare_host
    from tasks.workspace import Workspace, sweep_label

    with spare_host(not Workspace.locate().server):  # before all else, since the first trial waits for it
        from nmtsweep.services.prefect_server import prefect_server

        workspace, checked = _checked(file, settings)
        config = checked.config
        workspace.require_room()
        if workspace.is_claimed(sweep_label(config.name)):
            print(f"The sweep {config.name} is already running. Waiting for it to end.", file=sys.stderr)
        with workspace.claim(sweep_label(config.name)), prefect_server(workspace):
            from flows.sweep import run_sweep

            return run_sweep(workspace, config)


@own_packages()
def demo(settings: Settings = {}) -> SweepResult:
    """Run a short sweep on a generated corpus of English, German and Spanish."""
    from nmtsweep.demo_corpus import write_demo
    from tasks.workspace import Workspace

    return sweep(write_demo(Workspace.open().home / "demo"), settings)


@own_packages()
def up(prefect_port: int = 4200, mlflow_port: int = 5000, host: str = "127.0.0.1") -> None:
    """Run Prefect, MLflow and a worker until interrupted."""
    from nmtsweep.services.foreground import run_services
    from tasks.workspace import Workspace

    run_services(Workspace.open(), host, prefect_port, mlflow_port)


@own_packages()
def worker() -> None:
    """Join this machine's GPUs or cores to the shared installation at NMTSWEEP_DATABASE_URL, until interrupted."""
    from nmtsweep.services.foreground import run_worker
    from tasks.workspace import Workspace

    run_worker(Workspace.open())


@own_packages()
def schedule(file: str | Path, cron: str | None = None, settings: Settings = {}) -> str:
    """Register a sweep file, as it is now, as a Prefect deployment, and return the deployment's id."""
    from nmtsweep.services.prefect_server import prefect_server

    workspace, checked = _checked(file, settings)
    with prefect_server(workspace):
        from flows.deployments import schedule_sweep

        return str(schedule_sweep(checked.config, cron))


@own_packages()
def train(
    direction: str,
    train: str | list[str],
    dev: str | None,
    output: str | Path,
    settings: Settings = {},
    parent: Model | None = None,
) -> Trained:
    """Train one model into the bundle folder `output`, with no servers. Run again, it resumes.

    With a `parent`, it fine-tunes that.
    """
    from nmtsweep.single_model import train_one

    return train_one(direction, train, dev, Path(output), settings, parent)


@own_packages()
def load(model: Model, direction: str | None = None, settings: Settings = {}) -> Translator:
    """A translator to keep, for many calls."""
    from tasks.models import find_model, translator_for

    return translator_for(find_model(model, direction), settings)


def translate(
    model: Model,
    lines: Iterable[str],
    direction: str | None = None,
    settings: Settings = {},
    terms: Mapping[str, str] = {},
) -> list[str]:
    """One translation for each line. `terms` have fixed translations; one that maps to itself is kept."""
    return load(model, direction, settings).translate(lines, terms)


@own_packages()
def serve(
    port: int = 5050,
    host: str = "127.0.0.1",
    max_models: int = 8,
    terms: str | None = None,
    settings: Settings = {},
    alias: Alias = "champion",
) -> None:
    """Serve the champions in LibreTranslate's protocol until interrupted."""
    from nmtsweep.serving.server import serve

    serve(host, port, max_models, terms, settings, alias)


def vectors(images: str | Path, output: str | Path, encoder: str | None = None) -> Path:
    """Write a .npy file of context vectors, from a list of image paths. A blank line gets zeros."""
    from nmt_core.pictures import DEFAULT_ENCODER, write_vectors

    write_vectors(Path(images), Path(output), encoder or DEFAULT_ENCODER)
    return Path(output)


def corpus_show(corpus: str | Path, direction: str, settings: Settings = {}) -> Iterator[Pair]:
    """The pairs as read, before filtering. What was skipped is told on standard error."""
    from nmt_core.data.check import describe_skipped

    with _sources(corpus, direction, settings) as sources:
        reading = sources.train[0].reading()
        yield from sources.train[0].read(reading)
    for line in [*describe_skipped(+reading.skipped), *reading.notes]:
        print(line, file=sys.stderr)


def corpus_check(corpus: str | Path, direction: str, settings: Settings = {}) -> Check:
    """What preparation would drop, and why. data.dev, data.gate and data.test name sets to check for overlap."""
    from nmt_core.data.preparation import check

    with _sources(corpus, direction, settings) as sources:
        return check(sources)


@contextmanager
def _sources(corpus: str | Path, direction: str, settings: Settings) -> Iterator[Sources]:
    from nmt_core.data.config import DataConfig
    from nmt_core.data.direction import Direction
    from nmt_core.data.sources import Sources

    reading = {key.removeprefix("data."): value for key, value in settings.items()}
    config = DataConfig.parse({"train": str(corpus), **reading}, "data")
    with tempfile.TemporaryDirectory() as cache:
        yield Sources.locate(config, Direction.parse(direction), Path(cache))


@own_packages()
def evaluate(
    model: Model,
    data: str | Path,
    direction: str | None = None,
    settings: Settings = {},
    references: Sequence[str] = (),
) -> Evaluation:
    """BLEU and chrF, with their signatures, on a corpus such as test.{lang}.gz and any further `references`."""
    from tasks.models import evaluate_model

    further = {"data.references.test": [*map(str, references)]} if references else {}
    return evaluate_model(model, str(data), direction, {**settings, **further})


@own_packages()
def export(
    model: Model,
    output: str | Path,
    settings: Settings = {},
    format: Literal["bundle", "ctranslate2"] = "bundle",
    direction: str | None = None,
) -> Path:
    """Write a model to a folder: as a bundle, which `nmt_core.load` opens anywhere, or for CTranslate2."""
    from tasks.models import find_model

    bundle = find_model(model, direction).decoding(settings)
    if format == "ctranslate2":
        from nmt_core.ctranslate2_export import export_ctranslate2

        return export_ctranslate2(bundle, Path(output))
    if format != "bundle":
        raise InputError(f"format: {format} is neither bundle nor ctranslate2.")
    return bundle.copy(Path(output)).folder


@own_packages()
def champions(alias: Alias = "champion") -> dict[str, Champion]:
    """What serves each direction."""
    from tasks.models import open_catalogue
    from tasks.workspace import Workspace

    return open_catalogue().champions(alias) if Workspace.locate().has_stores else {}


@own_packages()
def history(direction: str) -> list[Decision]:
    """Every decision about a direction, oldest first."""
    from nmt_core.data.direction import Direction
    from tasks.models import open_catalogue

    parsed, catalogue = Direction.parse(direction), open_catalogue()
    if not (decisions := catalogue.history(parsed)):
        catalogue.require_champion(parsed)
    return decisions


@own_packages()
def promote(direction: str, model: Model, data: str | None = None, settings: Settings = {}) -> Decision:
    """Put a model through the gate: that of the direction's last sweep, or the corpus `data`."""
    from nmtsweep.services.prefect_server import running_prefect
    from tasks.models import promote_model

    with running_prefect() as is_up:
        if is_up:
            from flows.models import promote_flow

            return promote_flow(direction, str(model), data, dict(settings))
    return promote_model(direction, model, data, settings)


@own_packages()
def rollback(direction: str) -> Decision:
    """Restore the champion that the present one replaced."""
    from nmtsweep.services.prefect_server import running_prefect
    from tasks.models import roll_back_direction

    with running_prefect() as is_up:
        if is_up:
            from flows.models import rollback_flow

            return rollback_flow(direction)
    return roll_back_direction(direction)


@own_packages()
def report(sweep: str | Path, output: str | Path | None = None) -> Path:
    """Write the HTML report of a sweep, given by its name or its file."""
    from tasks.config import SweepConfig
    from tasks.models import open_registry
    from tasks.report import stored_report

    name = SweepConfig.read(Path(sweep), {}).name if Path(sweep).is_file() else str(sweep)
    stored = stored_report(open_registry().tracking, name)
    return shutil.copyfile(stored, Path(output or f"{name}-report.html"))


@own_packages()
def gc(free: Collection[Garbage] | None = None) -> list[Garbage]:
    """List the losing models whose weights may go. Given some of that list, free them."""
    from tasks.cleanup import collect_garbage
    from tasks.models import open_registry

    return collect_garbage(open_registry(), None if free is None else {model.run_id for model in free})


def _checked(file: str | Path, settings: Settings) -> tuple[Workspace, Plan]:
    from tasks.config import SweepConfig
    from tasks.planning import Plan
    from tasks.workspace import Workspace

    config = SweepConfig.read(Path(file), settings)
    workspace = Workspace.open()
    checked = Plan.of(config.with_locations(workspace.conceal), workspace)
    checked.require_readable_data(workspace.cache)
    return workspace, checked
