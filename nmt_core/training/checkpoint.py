"""A run's whole state in one file, replaced atomically."""

from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from nmt_core.errors import InputError
from nmt_core.files import staged

FORMAT_VERSION = 1


def save_checkpoint(path: Path, run: str, tensors: Mapping[str, Tensor], progress: str) -> None:
    """`run` identifies the data and config, and `progress` is JSON."""
    metadata = {"format_version": str(FORMAT_VERSION), "run": run, "progress": progress}
    with staged(path) as draft:
        # Python does the writing, so that a full disk is an OSError like any other.
        draft.write_bytes(safetensors.torch.save(dict(tensors), metadata))


def load_checkpoint(path: Path, run: str) -> tuple[dict[str, Tensor], str]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except safetensors.SafetensorError:
        raise InputError(f"{path} is damaged. Remove it to train from the start.") from None
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer nmtsweep. Upgrade to resume it.")
    if metadata["run"] != run:
        raise InputError(f"{path} is an unfinished run on other data or settings. Remove it to start anew.")
    return tensors, metadata["progress"]
