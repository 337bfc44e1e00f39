"""The files that make a bundle an MLflow model. They are the same for every bundle, so MLflow writes them once."""

import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path
from uuid import uuid4

import yaml

from tasks.artifacts import MODEL_FILE

_CORE_REQUIREMENTS = ("mlflow", "torch", "numba", "sentencepiece", "sentencex", "regex", "safetensors", "pydantic")
_OWN_ID, _DATA = "OWN_ID", "bundle"


def write_model_files(folder: Path) -> Path:
    """Returns where the bundle goes."""
    folder.mkdir()
    for name, content in _template().items():
        (folder / name).write_text(content.replace(_OWN_ID, f"'{uuid4().hex}'"))
    return folder / "data" / _DATA


@cache
def _template() -> dict[str, str]:
    import mlflow.pyfunc

    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, _DATA)).mkdir()
        requirements = [f"{name}=={version(name).partition('+')[0]}" for name in _CORE_REQUIREMENTS]
        model = Path(folder, "model")
        mlflow.pyfunc.save_model(model, loader_module="nmtsweep.pyfunc", data_path=data, pip_requirements=requirements)
        files = {path.name: path.read_text() for path in model.iterdir() if path.is_file()}
    description = yaml.safe_load(files[MODEL_FILE]) | {"model_uuid": _OWN_ID}
    description.pop("model_size_bytes", None)
    return files | {MODEL_FILE: yaml.safe_dump(description)}
