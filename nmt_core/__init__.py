"""Trains, decodes and scores translation models.

Tensor shapes use one alphabet: B sentences or packed rows, K beam, S source length, T target length,
D model width, H heads, V vocabulary, C shortlist.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nmt_core.translator import Translator


def load(folder: str | Path, settings: Mapping[str, object] | None = None, device: str | None = None) -> Translator:
    """Open a model bundle. `settings` such as {"decode.beam_size": 1} override its decoding defaults."""
    from nmt_core.translator import Translator  # torch is slow to import, and orchestration never needs it

    return Translator.load(Path(folder), settings or {}, device)
