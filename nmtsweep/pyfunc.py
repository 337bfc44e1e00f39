"""The MLflow model around a bundle. Stored models name this module, so it cannot move."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nmt_core.bundle import MANIFEST, Bundle
from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from nmt_core.translator import Translator


class TranslationModel:
    def __init__(self, folder: str) -> None:
        bundle = Bundle.open(Path(folder), _download)
        self._translator = cache(lambda way: Translator.open(bundle.towards(Direction.parse(way)) if way else bundle))
        self._translator(bundle.manifest.directions[0] if bundle.manifest.directions[1:] else "")

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> list[str]:
        """Takes a string, a list or array of strings, or a table with one column of them.

        A dict may also have "terms", a dict or a list of [term, translation], and a multilingual model's "direction".
        """
        options = {}
        if isinstance(model_input, Mapping):
            # MLflow's server hands every value over as an array.
            given = {
                key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in model_input.items()
            }
            options = {key: given.pop(key) for key in ("terms", "direction") if key in given}
            model_input = given.popitem()[1] if len(given) == 1 else None
        cells = np.asarray(model_input, dtype=object)
        if cells.shape[1:] not in ((), (1,)) or not all(isinstance(cell, str) for cell in cells.flat):
            raise InputError("the model takes a list of strings, or a table with one column of text.")
        return self._translator(options.get("direction", "")).translate(
            list(cells.flat), dict(options.get("terms", {}))
        )


@cache
def _download(run_id: str) -> Bundle:
    """A route names the runs that have its weights. They are in the store that the model was loaded from."""
    from mlflow.artifacts import download_artifacts

    return Bundle.open(
        next(Path(download_artifacts(run_id=run_id, artifact_path="model")).glob(f"data/*/{MANIFEST}")).parent
    )


def _load_pyfunc(bundle: str) -> TranslationModel:
    return TranslationModel(bundle)
