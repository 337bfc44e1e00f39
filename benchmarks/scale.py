"""Time and memory on large inputs: preparation, the lexicon, and `translate` on a long stream."""

import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import chain, cycle, islice
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import Figures, argument_parser, multi30k
from benchmarks.specimens import Specimen
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.preparation import prepare
from nmt_core.data.selection import Features
from nmt_core.data.sources import Sources
from nmt_core.data.splits import Pair
from nmt_core.data.tokenizer import SubwordTokenizer
from nmt_core.lexicon.candidates import Lexicon

_TINY = {"model.width": 32, "model.encoder_layers": 1, "model.decoder_layers": 1, "tokenizer.vocabulary_size": 2048}
_SAMPLE = 50_000


def spliced(pairs: list[Pair], count: int) -> Iterator[Pair]:
    """Distinct pairs of the usual length: the first half of one, and the second half of another."""
    halves = [[(side[: (cut := side.find(" ", len(side) // 2))], side[cut:]) for side in pair] for pair in pairs]
    draw = random.Random(0)
    for _ in range(count):
        first, second = draw.choices(halves, k=2)
        yield Pair(first[0][0] + second[0][1], first[1][0] + second[1][1])


def prepare_and_align(folder: Path, count: int) -> dict[str, float]:
    """Run in a process of its own, so that its peak memory is its own."""
    seconds: dict[str, float] = {}

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        seconds[f"{name}_seconds"] = time.perf_counter() - started

    with timed("cleaning"):
        data = DataConfig.parse({"train": f"{folder}/train.{{lang}}", "identify_languages": False})
        prepared = prepare(Sources.locate(data, Direction("en", "de"), folder), folder)
    sample = list(islice(prepared.pairs("train"), _SAMPLE))
    tokenizer = SubwordTokenizer.train(list(chain.from_iterable(sample)), 16_000)
    with timed("encoding"):
        parts = [(prepared.summary.pairs["train"], 1.0, tokenizer.encode)]
        encoded = EncodedPairs.write(folder, prepared.pairs("train"), parts, tokenizer.encode)
    with timed("lexicon"):
        Lexicon.learn(encoded, len(tokenizer))
    rate = count / sum(seconds.values())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    with timed(f"identifying_{_SAMPLE}"):
        Features.of(sample, ("en", "de"))
    return {**seconds, "pairs_per_second": rate, "peak_megabytes": peak}


def stream(model: Path, lines: Iterator[str], folder: Path) -> tuple[float, float]:
    """Seconds and peak megabytes of the command."""
    with (folder / "input").open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
    settings = ["decode.beam_size=1", "decode.precision=int8", "decode.shortlist=8", "decode.batch_size=256"]
    command = [sys.executable, "-m", "nmtsweep", "translate", str(model), *(f"--set={one}" for one in settings)]
    started = time.perf_counter()
    with (folder / "input").open("rb") as source:
        _, status, usage = os.wait4(subprocess.Popen(command, stdin=source, stdout=subprocess.DEVNULL).pid, 0)
    assert not status
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--pairs", type=int, nargs="*", default=[500_000, 1_000_000, 5_000_000])
    parser.add_argument("--lines", type=int, nargs="*", default=[100_000, 1_000_000])
    arguments, figures = parser.parse_args(), Figures()
    specimen = Specimen.trained(multi30k(arguments.data), "en-de", _TINY, 20)
    pairs = list(specimen.prepared.pairs("train"))
    for count in arguments.pairs:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
            with Path(folder, "train.en").open("w") as english, Path(folder, "train.de").open("w") as german:
                for source, target in spliced(pairs, count):
                    english.write(f"{source}\n")
                    german.write(f"{target}\n")
            for name, value in process.submit(prepare_and_align, Path(folder), count).result().items():
                figures[f"prepare_{count}_{name}"] = value
    for count in arguments.lines:
        with tempfile.TemporaryDirectory() as folder:
            lines = islice(cycle(pair.source for pair in pairs), count)
            seconds, megabytes = stream(specimen.bundle.folder, lines, Path(folder))
        figures[f"translate_{count}_seconds"] = seconds
        figures[f"translate_{count}_peak_megabytes"] = megabytes
    figures.finish(arguments.json)


if __name__ == "__main__":
    main()
