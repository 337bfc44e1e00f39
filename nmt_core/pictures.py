"""Image files as context vectors, by a pretrained encoder. It needs the optional extra `images`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nmt_core.data.lines import file_lines
from nmt_core.errors import InputError
from nmt_core.files import staged
from nmt_core.runtime.devices import open_device

DEFAULT_ENCODER = "facebook/dinov2-small"
_AT_ONCE = 32


def write_vectors(listing: Path, output: Path, encoder: str) -> None:
    """`listing` has an image's path on each line, or nothing. Relative ones start in its folder."""
    names = map(str.strip, file_lines(listing, str(listing)))
    rows = picture_vectors([listing.parent / name if name else None for name in names], encoder)
    with staged(output.absolute()) as draft, draft.open("wb") as file:
        np.save(file, rows)


@torch.inference_mode()
def picture_vectors(paths: Sequence[Path | None], encoder: str = DEFAULT_ENCODER) -> NDArray[np.float32]:
    """A row for each path, and zeros for None. `encoder` is a model's name on Hugging Face, or its folder."""
    if not (distinct := [*dict.fromkeys(filter(None, paths))]):
        raise InputError("the list names no image. Put a path on each line.")
    processor, model = _load(encoder)
    device = open_device()
    found = dict[Path | None, NDArray[np.float32]]()
    for start in range(0, len(distinct), _AT_ONCE):
        own = distinct[start : start + _AT_ONCE]
        pixels = torch.cat([processor(_read(path), return_tensors="pt").pixel_values for path in own]).to(device)
        found |= zip(own, model.to(device)(pixels).pooler_output.flatten(1).float().cpu().numpy(), strict=True)
    found[None] = np.zeros_like(found[distinct[0]])
    return np.stack([found[path] for path in paths])


def _load(encoder: str) -> tuple[Any, Any]:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        from transformers import AutoImageProcessor, AutoModel
    except ImportError:
        raise InputError("image files need Transformers. Install it with: pip install transformers pillow") from None
    try:
        processor = AutoImageProcessor.from_pretrained(encoder, trust_remote_code=False)
        return processor, AutoModel.from_pretrained(encoder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--encoder {encoder} could not be loaded: {str(error).splitlines()[0]}") from None


def _read(path: Path) -> Any:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Mend it, or leave its line blank.") from None
