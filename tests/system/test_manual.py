"""The manual's commands and Python, run page by page in one folder, as a reader would."""

import io
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from nmtsweep.cli import build_parser, main
from tests.project import QUICK

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *(f"docs/{name}.md" for name in ("data", "models", "translating", "decoding", "promotion"))]
PAGES += sorted({str(path.relative_to(ROOT)) for path in ROOT.glob("docs/*.md")} - {*PAGES})
SERVERS = {"up", "serve", "worker", "schedule"}  # only parsed here; their own tests run them
SHORTER = {
    "sweep": QUICK | {"train.learning_rate": 0.02, "budget.trials": 1, "directions": "en-de", "search.decodings": 1},
    "train": QUICK | {"train.max_updates": 250, "train.learning_rate": 0.02},
}


def examples():
    for page in PAGES:
        for kind, block in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            if kind == "python":
                yield page, block
            elif "NMTSWEEP_DATABASE_URL" in block:
                for line in re.findall(r"(?m)^nmtsweep (.*)", block):
                    build_parser().parse_args(shlex.split(line, comments=True))
            else:
                yield from (
                    (page, shlex.split(line, comments=True))
                    for line in re.findall(r"(?m)(?:^|\| )nmtsweep (.*)", block)
                )


@pytest.fixture
def reader(project, monkeypatch):
    folder, corpus = project.folder, project.folder / "corpus"
    for language in ("en", "de"):
        shutil.copy(corpus / f"generated-train.{language}", corpus / f"train.{language}")
        for name, split in {"train": "train", "dev": "dev", "test": "test", "text": "test"}.items():
            shutil.copy(corpus / f"generated-{split}.{language}", folder / f"{name}.{language}")
    unit = '<tu><tuv xml:lang="en"><seg>A dog.</seg></tuv><tuv xml:lang="de"><seg>Ein Hund.</seg></tuv></tu>'
    (folder / "memory.tmx").write_text(f'<tmx version="1.4"><header/><body>{unit}</body></tmx>')
    (folder / "glossary.csv").write_text("en,de\ndog,Köter\n")
    monkeypatch.setenv("NMTSWEEP_HOME", str(project.home))
    return project


def test_every_example_runs(reader, monkeypatch, capfd):
    names, ran = {}, set()
    for page, example in examples():
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"A dog runs.\n")))
        if isinstance(example, str):
            exec(compile(example, page, "exec"), names)
            continue
        shorter = [f"--set={key}={value}" for key, value in SHORTER.get(example[0], {}).items()]
        if example[0] in SERVERS:
            build_parser().parse_args(example)
        elif example[0] == "sweep":
            reader.run(*example, *shorter)
        else:
            main([*example, *shorter])
        ran.add(example[0])
    assert {"init", "sweep", "train", "translate", "evaluate", "export", "corpus", "promote", "rollback"} <= ran
    assert "version 2 was rolled back to version 1" in capfd.readouterr().out
