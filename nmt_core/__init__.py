"""Trains, decodes and scores translation models.

Tensor shapes use one alphabet: B sentences or packed rows, K beam, S source length, T target length,
D model width, H heads, V vocabulary, C shortlist.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nmt_core.translator import Translator


def load(
    folder: str | Path,
    settings: Mapping[str, object] | None = None,
    device: str | None = None,
    direction: str | None = None,
) -> Translator:
    """Open a model bundle. `settings` such as {"decode.beam_size": 1} override its decoding defaults.

    A multilingual model needs a `direction`, such as "nl-de".
    """
    from nmt_core.bundle import Bundle
    from nmt_core.data.direction import Direction
    from nmt_core.translator import Translator  # torch is slow to import, and orchestration never needs it

    bundle = Bundle.open(Path(folder)).decoding(settings or {})
    return Translator.open(bundle.towards(Direction.parse(direction)) if direction else bundle, device)


def in_context(text: str, previous: Sequence[str] = (), vector: ArrayLike | None = None) -> str:
    """A text to translate, with the texts that came before it, oldest first, and a vector such as its photo's."""
    from nmt_core.data.context import InContext

    return InContext(text, previous, vector)
