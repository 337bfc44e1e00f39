"""What every benchmark shares: its arguments, its corpus and the way it reports."""

import argparse
import json
import platform
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from nmt_core.data.config import DataConfig
from nmt_core.runtime.devices import open_device

_FILE_NAMES = {"train": "train", "dev": "val", "test": "test_2016_flickr"}


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="a folder with Multi30k")
    parser.add_argument("--json", action="store_true", help="end with a line of named figures")
    return parser


def run_parts(description: str | None, parts: Mapping[str, Callable[[Path, "Figures"], None]]) -> None:
    """A benchmark's main function. Each part is given the data's folder."""
    parser = argument_parser(description)
    parser.add_argument(
        "--only", nargs="+", choices=list(parts), default=list(parts), metavar="PART", help=", ".join(parts)
    )
    arguments, figures = parser.parse_args(), Figures()
    for name in arguments.only:
        parts[name](arguments.data, figures)
    figures.finish(arguments.json)


def multi30k(folder: Path) -> DataConfig:
    """The least nested copy of Multi30k under `folder`, compressed or not."""
    for path in sorted(folder.absolute().rglob("val.en*"), key=lambda path: len(path.parts)):
        suffix = path.name.removeprefix("val.en")
        return DataConfig.parse(
            {split: f"{path.parent}/{name}.{{lang}}{suffix}" for split, name in _FILE_NAMES.items()}
        )
    sys.exit(f"{folder} has no Multi30k: it needs {', '.join(_FILE_NAMES.values())}, each .en and .de")


def beside(folder: Path, name: str) -> Path | None:
    """Another corpus's folder, inside `folder` or next to it. Without it, a benchmark says what it skips."""
    found = next((path for path in (folder / name, folder.absolute().parent / name) if path.is_dir()), None)
    if not found:
        print(f"There is no {name} in or beside {folder}, so its figures are left out.", file=sys.stderr)
    return found and found.absolute()


def hardware() -> str:
    if (device := open_device()).type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    name = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


class Figures(dict[str, float]):
    """Each is shown as it arrives. A name that ends in _ratio is above 1 when this product is ahead."""

    def __setitem__(self, name: str, value: float) -> None:
        super().__setitem__(name, round(value, 3))
        print(f"{name:52}{value:12,.2f}", flush=True)

    def finish(self, as_json: bool) -> None:
        print(hardware())
        if as_json:
            print(json.dumps(self))
