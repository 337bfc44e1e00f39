"""The translators that the decoding benchmark compares, each from raw text to raw text.

As a program, it is one cold start: python -m benchmarks.contenders ENGINE FOLDER DEVICE OPTIONS
"""

import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

Translate = Callable[[Sequence[str]], list[str]]


def nmtsweep(folder: str, device: str, batch_size: int, **settings: Any) -> Translate:
    import nmt_core

    own = {f"decode.{key}": value for key, value in settings.items()}
    return nmt_core.load(folder, {"decode.batch_size": batch_size, **own}, device).translate


def ctranslate2(
    folder: str, device: str, batch_size: int, compute_type: str, use_vmap: bool = False, threads: int = 1
) -> Translate:
    """It is fastest with a batch on each thread, and with one thread for a single sentence."""
    os.environ.setdefault("CT2_USE_EXPERIMENTAL_PACKED_GEMM", "1")
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]  # it would import torch, which it does not need
    import ctranslate2
    import sentencepiece

    pieces = sentencepiece.SentencePieceProcessor(f"{folder}/sentencepiece.model")
    workers = threads if batch_size > 1 and device == "cpu" else 1
    engine = ctranslate2.Translator(folder, device, compute_type=compute_type, inter_threads=workers, intra_threads=1)

    def translate(lines: Sequence[str]) -> list[str]:
        sources = pieces.encode(list(lines), out_type=str, num_threads=1)
        limit = 2 * max(map(len, sources)) + 12
        found = engine.translate_batch(
            sources, max_batch_size=batch_size, beam_size=5, use_vmap=use_vmap, max_decoding_length=limit
        )
        return [pieces.decode(one.hypotheses[0]) for one in found]

    return translate


ENGINES: dict[str, Callable[..., Translate]] = {"nmtsweep": nmtsweep, "ctranslate2": ctranslate2}

if __name__ == "__main__":
    engine, folder, device, options = sys.argv[1:]
    ENGINES[engine](folder, device, 1, **json.loads(options))(["A dog runs through the grass."])
