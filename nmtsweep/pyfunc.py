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
        """Takes a string, a list or array of strings, or a table with one column of them.

        A dict may also have "terms": a dict, or a list of [term, translation].
        """
        terms = {}
        if isinstance(model_input, Mapping):
            given = model_input.get("terms", {})
            given = given.tolist() if isinstance(given, np.ndarray) else given  # as MLflow's server hands it over
            terms, columns = dict(given), [value for key, value in model_input.items() if key != "terms"]
            model_input = columns[0] if len(columns) == 1 else None
        cells = np.asarray(model_input, dtype=object)
        if cells.shape[1:] not in ((), (1,)) or not all(isinstance(cell, str) for cell in cells.flat):
            raise InputError("the model takes a list of strings, or a table with one column of text.")
        return self._translator.translate(list(cells.flat), terms)


def _load_pyfunc(bundle: str) -> TranslationModel:
    return TranslationModel(bundle)
