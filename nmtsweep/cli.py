"""The command line: arguments in, exit status out. `commands` does the rest."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from nmt_core.errors import InputError, RunError
from nmtsweep import __version__, commands
from nmtsweep.own_packages import own_packages

_MODEL = "a direction (for its champion, or with @fast), a bundle folder, or an MLflow model URI"
_ALIASES = ["champion", "fast"]
_TERMS = "a glossary in any corpus format, or a .txt file of TERM or TERM<tab>TRANSLATION"
_CORPUS = "path or URL: one file with both sides, or with {lang} for each side's code"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nmtsweep",
        description="Hyperparameter sweeps for neural machine translation.",
        epilog="State lives in NMTSWEEP_HOME, by default .nmtsweep in the current folder.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        run: Callable[[argparse.Namespace], None],
        summary: str,
        setting: str = "",
        reports: bool = True,
        under: Any = subparsers,
    ) -> Callable[..., object]:
        own = under.add_parser(run.__name__.removeprefix("corpus_"), help=summary, description=summary)
        own.set_defaults(run=run, set=[])
        if setting:
            own.add_argument("--set", action="append", metavar="KEY=VALUE", help=f"such as {setting}; may be repeated")
        if reports:
            own.add_argument("--json", action="store_true", help="print the result as JSON")
        return own.add_argument

    command(commands.demo, "run a short sweep on a generated corpus", "budget.minutes=2")

    add = command(commands.init, "write a commented sweep file", reports=False)
    add("folder", nargs="?", default=".", metavar="DIR")

    add = command(commands.sweep, "run a sweep to its end; run again, it resumes", "budget.trials=8")
    add("file", metavar="FILE")
    add("--dry-run", action="store_true", help="check it, list its trials, time and disk, and train nothing")

    add = command(commands.up, "run Prefect, MLflow and a worker, until Ctrl-C", reports=False)
    add("--prefect-port", type=int, default=4200, metavar="N", help="default: %(default)s")
    add("--mlflow-port", type=int, default=5000, metavar="N", help="default: %(default)s")
    add("--host", default="127.0.0.1", help="the name by which workers reach this machine; default: %(default)s")

    command(commands.worker, "join this machine to the installation at NMTSWEEP_DATABASE_URL", reports=False)

    add = command(commands.schedule, "register a sweep file as a Prefect deployment", "budget.trials=8")
    add("file", metavar="FILE")
    add("--cron", help='when to run it, in local time, such as "0 2 * * *"')

    add = command(commands.champions, "show what serves each direction")
    add("--alias", choices=_ALIASES, default="champion")

    add = command(commands.history, "show every decision about a direction, with its evidence")
    add("direction", metavar="DIRECTION")

    add = command(commands.promote, "put a model through the gate", "promotion.dry_run=true")
    add("direction", metavar="DIRECTION")
    add("model", metavar="MODEL", help=_MODEL)
    add("--data", metavar="P", help=f"the gate set, if not that of the last sweep: {_CORPUS}")

    add = command(commands.rollback, "restore the former champion")
    add("direction", metavar="DIRECTION", help="with @fast, for that alias")

    add = command(commands.report, "write a sweep's report as one HTML page")
    add("sweep", metavar="SWEEP", help="its name, or its file")
    add("--output", metavar="F", help="default: NAME-report.html")

    add = command(commands.train, "train one model, with no servers", "train.learning_rate=3e-4")
    add("--direction", required=True, metavar="D", help="source-target, such as en-de")
    add("--train", required=True, action="append", metavar="P", help=f"{_CORPUS}; may be repeated")
    add("--dev", metavar="P", help="held out of the training data if not given")
    add("--output", required=True, metavar="DIR", help="the bundle folder to make")
    add("--parent", metavar="MODEL", help=f"a model to fine-tune: {_MODEL}")

    add = command(commands.translate, "translate line by line", "decode.beam_size=4", reports=False)
    add("--json", action="store_true", help="for each line, a line of JSON: its decode.n_best texts and scores")
    add("model", metavar="MODEL", help=_MODEL)
    add("--direction", metavar="D")
    add("--input", metavar="F", help="default: standard input")
    add("--output", metavar="F", help="default: standard output")
    add("--terms", metavar="P", help=_TERMS)
    add("--document", action="store_true", help="each line follows the last as its context, up to a blank one")
    add("--vectors", metavar="F", help="a .npy file with a row of context for each line")
    add("--keep", action="append", default=[], metavar="TERM", help="leave it untranslated; may be repeated")

    add = command(commands.evaluate, "score a model with BLEU and chrF", "decode.beam_size=4")
    add("model", metavar="MODEL", help=_MODEL)
    add("--data", required=True, metavar="P", help=_CORPUS)
    add("--reference", action="append", default=[], metavar="F", help="a further one, line by line; may be repeated")
    add("--direction", metavar="D")

    add = command(commands.export, "write a model to a folder, to take elsewhere", "decode.beam_size=4")
    add("model", metavar="MODEL", help=_MODEL)
    add("--output", required=True, metavar="DIR")
    add("--format", choices=["bundle", "ctranslate2"], default="bundle")
    add("--direction", metavar="D", help="to export one direction of a multilingual model")

    add = command(commands.vectors, "turn image files into context vectors")
    add("images", metavar="LIST", help="a file with an image's path on each line, or nothing")
    add("--output", required=True, metavar="F", help="the .npy file to write")
    add("--encoder", metavar="NAME", help="its name on Hugging Face, or its folder; default: facebook/dinov2-small")

    summary = "show a corpus as it is read, or check it"
    corpus = subparsers.add_parser("corpus", help=summary, description=summary).add_subparsers(required=True)
    show = command(
        commands.corpus_show, "print the pairs as read, as JSON Lines", "data.encoding=utf-16", False, corpus
    )
    check = command(commands.corpus_check, "say what preparation would drop, and why", "data.max_ratio=2", True, corpus)
    for add in (show, check):
        add("corpus", metavar="P", help=_CORPUS)
        add("--direction", required=True, metavar="D", help="source-target, such as en-de")
    for split in ("dev", "gate", "test"):
        check(f"--{split}", metavar="P", help=f"a {split} set to check for overlap")

    add = command(commands.serve, "serve the champions in LibreTranslate's protocol", "decode.beam_size=1", False)
    add("--port", type=int, default=5050, metavar="N", help="default: %(default)s")
    add("--host", default="127.0.0.1", help="any but loopback needs NMTSWEEP_API_KEY; default: %(default)s")
    add("--max-models", type=int, default=8, metavar="N", help="in memory at once; default: %(default)s")
    add("--terms", metavar="P", help=_TERMS)
    add("--alias", choices=_ALIASES, default="champion", help="fast serves those models, where there are any")

    add = command(commands.gc, "show the weights of losing trials, and free them")
    add("--yes", action="store_true", help="free them without asking")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    arguments = build_parser().parse_args(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with own_packages():
        try:
            _run(arguments)
        except InputError as error:
            _fail(error, 2)
        except RunError as error:
            _fail(error, 1)
        except KeyboardInterrupt:
            _fail("interrupted. The same command takes up any training where it stopped.", 1)
        except BrokenPipeError:  # as under `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)


def _run(arguments: argparse.Namespace) -> None:
    from tasks.processes import collect_seldom

    collect_seldom()
    from nmt_core.schema import parse_assignments
    from tasks.workspace import Workspace

    arguments.settings = parse_assignments(arguments.set)
    try:
        arguments.run(arguments)
    except (InputError, BrokenPipeError):
        raise
    except Exception as error:
        Workspace.locate().require_room(error)
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"{error.filename}: {error.strerror}. Check the path.") from None
        raise


def _fail(message: object, status: int) -> NoReturn:
    print(f"nmtsweep: {message}", file=sys.stderr)
    sys.exit(status)
