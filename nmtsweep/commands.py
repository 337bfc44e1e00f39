"""Each command: call the Python interface, and print what it returns."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nmt_core.errors import InputError, RunError
from nmtsweep import api

if TYPE_CHECKING:
    from tasks.decisions import Decision
    from tasks.results import SweepResult


def init(arguments: Namespace) -> None:
    print(api.init(arguments.folder))


def demo(arguments: Namespace) -> None:
    from nmtsweep.demo_corpus import SAMPLES

    print("Sweeping on a generated corpus: its scores say nothing about real text.", file=sys.stderr)
    result = api.demo(arguments.settings)
    _show_sweep(arguments, result)
    if not arguments.json:
        for direction in (direction for direction, one in result.directions.items() if one.version):
            print(f"\nThe {direction} champion, on generated sentences:")
            for source, translation in zip(SAMPLES, api.translate(direction, SAMPLES), strict=True):
                print(f"  {source}\n    {translation}")
        program = Path(sys.executable).with_name("nmtsweep")
        print(f"\nOpen the Prefect and MLflow UIs:  {program} up")
        print(f"Write the report:                 {program} report demo")


def sweep(arguments: Namespace) -> None:
    if not arguments.dry_run:
        return _show_sweep(arguments, api.sweep(arguments.file, arguments.settings))
    plan = api.plan(arguments.file, arguments.settings)
    rows = [
        (direction, one["trials"], one["minutes"], one["megabytes"], ", ".join(one.get("train", [])))
        for direction, one in (plan["directions"] | {"in all": plan["total"]}).items()
    ]
    table = _table(["direction", "trials", "minutes", "MB", "source text"], rows, ",.1f")
    searched = f"Searched: {', '.join(plan['searched']) or 'nothing'}"
    return _show(arguments, plan, f"{table}\n\nThe figures are rough, and for this machine.\n{searched}")


def up(arguments: Namespace) -> None:
    api.up(arguments.prefect_port, arguments.mlflow_port, arguments.host)


def worker(arguments: Namespace) -> None:
    api.worker()


def vectors(arguments: Namespace) -> None:
    path = api.vectors(arguments.images, arguments.output, arguments.encoder)
    _show(arguments, {"output": path}, str(path))


def schedule(arguments: Namespace) -> None:
    deployment = api.schedule(arguments.file, arguments.cron, arguments.settings)
    when = f"at {arguments.cron}" if arguments.cron else "when started in the Prefect UI"
    text = f"Registered. It runs {when}, while `nmtsweep up` is running.\n"
    text += f"Each run reads the corpora anew. After editing {arguments.file} itself, schedule it again."
    _show(arguments, {"deployment": deployment}, text)


def champions(arguments: Namespace) -> None:
    serving = api.champions(arguments.alias)
    rows = [
        (direction, one.version, one.gate_bleu, one.sweep, f"{one.since.astimezone():%F %H:%M}", one.uri)
        for direction, one in serving.items()
    ]
    columns = ["direction", "version", "gate BLEU", "sweep", "promoted", "model"]
    _show(arguments, serving, _table(columns, rows) if rows else "No direction has a champion yet.")


def history(arguments: Namespace) -> None:
    decisions = api.history(arguments.direction)
    rows = [
        (f"{one.time.astimezone():%F %H:%M}", one.sweep, one.alias, one.action, one.version, one.reason)
        for one in decisions
    ]
    _show(arguments, decisions, _table(["time", "sweep", "alias", "decision", "version", "why"], rows))


def promote(arguments: Namespace) -> None:
    _show_decision(arguments, api.promote(arguments.direction, arguments.model, arguments.data, arguments.settings))


def rollback(arguments: Namespace) -> None:
    _show_decision(arguments, api.rollback(arguments.direction))


def report(arguments: Namespace) -> None:
    path = api.report(arguments.sweep, arguments.output)
    _show(arguments, {"output": path}, str(path))


def train(arguments: Namespace) -> None:
    trained = api.train(
        arguments.direction, arguments.train, arguments.dev, arguments.output, arguments.settings, arguments.parent
    )
    _show(arguments, trained, f"{trained.output}: {trained.dev_bleu:.2f} BLEU on dev")


def translate(arguments: Namespace) -> None:
    from pydantic_core import to_json

    from nmt_core.data.context import read_vectors, with_context
    from nmt_core.data.formats.reading import File
    from nmt_core.data.lines import file_lines, stream_lines
    from nmt_core.files import staged

    translator = api.load(arguments.model, arguments.direction, arguments.settings)
    terms = {term: term for term in arguments.keep}
    if arguments.terms:
        from nmt_core.data.terms import read_terms

        terms |= read_terms(arguments.terms, translator.direction)
    n_best = partial(translator.n_best, terms=terms, count=None if arguments.json else 1)
    is_typed = not arguments.input and sys.stdin.isatty()
    lines = (
        file_lines(Path(arguments.input), arguments.input)
        if arguments.input
        else stream_lines(sys.stdin.buffer, "standard input")
    )
    rows = read_vectors([File(arguments.vectors, Path(arguments.vectors))] if arguments.vectors else [])
    lines = (row[0] for row in with_context(zip(lines), arguments.document, rows))
    translations = (next(n_best([line])) for line in lines) if is_typed else n_best(lines)
    with ExitStack() as stack:
        output = sys.stdout.buffer
        if arguments.output:
            path = Path(arguments.output)
            # A file is replaced only once it is whole, so it may be the input too. A device is not.
            draft = path if path.exists() and not path.is_file() else stack.enter_context(staged(path.resolve()))
            output = stack.enter_context(draft.open("wb"))
        for ranked in translations:
            line = to_json([one._asdict() for one in ranked]) if arguments.json else ranked[0].text.encode()
            output.write(line + b"\n")
            output.flush()


def evaluate(arguments: Namespace) -> None:
    scores = api.evaluate(arguments.model, arguments.data, arguments.direction, arguments.settings, arguments.reference)
    text = f"BLEU {scores.bleu:.2f}  {scores.bleu_signature}\nchrF {scores.chrf:.2f}  {scores.chrf_signature}"
    text += "" if scores.wrong_language is None else f"\nIn the wrong language: {scores.wrong_language:.1%}"
    _show(arguments, scores.model_dump(exclude={"translations", "by_direction"}), text)


def export(arguments: Namespace) -> None:
    folder = api.export(arguments.model, arguments.output, arguments.settings, arguments.format, arguments.direction)
    _show(arguments, {"output": folder}, str(folder))


def corpus_show(arguments: Namespace) -> None:
    from pydantic_core import to_json

    pairs = api.corpus_show(arguments.corpus, arguments.direction, arguments.settings)
    sys.stdout.buffer.writelines(to_json(pair._asdict()) + b"\n" for pair in pairs)


def corpus_check(arguments: Namespace) -> None:
    held_out = {f"data.{split}": given for split in ("dev", "gate", "test") if (given := getattr(arguments, split))}
    check = api.corpus_check(arguments.corpus, arguments.direction, arguments.settings | held_out)
    _show(arguments, check, "\n".join(check.describe()))


def serve(arguments: Namespace) -> None:
    api.serve(
        arguments.port, arguments.host, arguments.max_models, arguments.terms, arguments.settings, arguments.alias
    )


def gc(arguments: Namespace) -> None:
    garbage = api.gc()
    total = f"{sum(model.megabytes for model in garbage):.1f} MB in {len(garbage)} models"
    if garbage and not arguments.json:
        print(_table(["sweep", "run", "MB"], [(model.sweep, model.run, model.megabytes) for model in garbage]))
    asks = sys.stdin.isatty() and not arguments.json
    if garbage and (arguments.yes or (asks and input(f"Free {total}? [y/N] ").lower().startswith("y"))):
        _show(arguments, {"freed": True, "models": api.gc(garbage)}, f"Freed {total}.")
    else:
        text = f"Nothing was removed. --yes frees {total}." if garbage else "There is nothing to free."
        _show(arguments, {"freed": False, "models": garbage}, text)


def _show_sweep(arguments: Namespace, result: SweepResult) -> None:
    failed = result.failed.values()
    if arguments.json or len(failed) < len(result.everything):
        rows = [
            (
                direction,
                one.trials.ended,
                one.dev_bleu,
                one.test_bleu,
                "yes" if one.promoted else "no",
                one.version,
                one.reason,
            )
            for direction, one in result.everything.items()
        ]
        columns = ["direction", "trials", "dev BLEU", "test BLEU", "promoted", "champion", "why"]
        brief = result.model_dump(exclude={"directions": {"__all__": {"findings": {"differences", "differs_from"}}}})
        _show(arguments, brief, _table(columns, rows))
    if failed:
        kind = InputError if all(one.error == "input" for one in failed) else RunError
        raise kind(result.describe_failure())


def _show_decision(arguments: Namespace, decision: Decision) -> None:
    name = "champion" if decision.alias == "champion" else "fast model"
    champion = f"The {name} is version {decision.version}." if decision.version else f"There is no {name}."
    _show(arguments, decision, f"{decision.direction}: {decision.action}: {decision.reason}. {champion}")


def _show(arguments: Namespace, result: object, text: str) -> None:
    from pydantic_core import to_json

    print(to_json(result).decode() if arguments.json else text)


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]], numbers: str = ".2f") -> str:
    from tabulate import tabulate

    return tabulate(rows, columns, floatfmt=numbers, missingval="-")
