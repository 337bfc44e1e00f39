"""The MLflow model around a bundle. Stored models name this module, so it cannot move."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import nmt_core
from nmt_core.errors import InputError


class TranslationModel:
    def __init__(self, bundle: str) -> None:
        self._translator = nmt_core.load(bundle)

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> list[str]:
        """Takes a string, a list or array of strings, or a table with one column of them."""
        if isinstance(model_input, Mapping) and len(model_input) == 1:
            (model_input,) = model_input.values()
        cells = np.asarray(model_input, dtype=object)
        if cells.shape[1:] not in ((), (1,)) or not all(isinstance(cell, str) for cell in cells.flat):
            raise InputError("the model takes a list of strings, or a table with one column of text.")
        texts = [cell.split("\n") for cell in cells.flat]
        lines = iter(self._translator.translate([line for text in texts for line in text]))
        return ["\n".join(next(lines) for _ in text) for text in texts]


def _load_pyfunc(bundle: str) -> TranslationModel:
    return TranslationModel(bundle)
