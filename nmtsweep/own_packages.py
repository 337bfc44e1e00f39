"""Keeps a user's own tasks.py or flows.py apart from our packages of the same names."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType

_ROOT = Path(__file__).parent.parent
_PACKAGES = ("search_spaces", "tasks", "flows")
_set_aside: dict[str, ModuleType] = {}


@contextmanager
def own_packages() -> Iterator[None]:
    """Inside, these names import our packages. Outside, they import whatever they did before."""
    contested = [name for name in _PACKAGES if not _is_ours(name)]
    theirs = _withdraw(contested)
    try:
        sys.modules.update(_set_aside if contested else {})
        for name in contested:
            if name not in sys.modules:
                spec = PathFinder.find_spec(name, [str(_ROOT)])
                assert spec and spec.loader
                sys.modules[name] = module_from_spec(spec)
                spec.loader.exec_module(sys.modules[name])
        yield
    finally:
        _set_aside.update(_withdraw(contested))
        sys.modules.update(theirs)


def _is_ours(name: str) -> bool:
    spec = find_spec(name)
    return bool(spec and spec.origin and Path(spec.origin).parent == _ROOT / name)


def _withdraw(packages: list[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}
