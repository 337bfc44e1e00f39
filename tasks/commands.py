"""What users ask of one model, from the command line or through a flow.

MLflow and torch take seconds to import, so each is imported only on the paths that need it.
"""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nmt_core.bundle import Bundle
from nmt_core.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.splits import Row
from nmt_core.errors import InputError
from nmt_core.schema import Settings
from tasks.config import Promotion
from tasks.workspace import Workspace

if TYPE_CHECKING:
    from nmt_core.evaluation import Evaluation
    from nmt_core.translator import Translator
    from tasks.registry import Decision, Registry


def open_registry() -> Registry:
    """Of a workspace that exists: looking something up must not make one."""
    workspace = Workspace.locate()
    if not workspace.exists():
        raise InputError(f"there is no workspace at {workspace.home}. Run a sweep here, or set NMTSWEEP_HOME.")
    from tasks.registry import Registry
    from tasks.tracking import tracking_in

    return Registry(tracking_in(Workspace.open()))


def find_model(model: str | Path, direction: str | None = None) -> Bundle:
    """`model` is a direction (for its champion), a bundle folder, or an MLflow model URI."""
    if isinstance(model, Path) or (Path(model) / "manifest.json").exists():
        bundle = Bundle.open(Path(model))
    elif model.startswith(("models:/", "runs:/")):
        bundle = open_registry().tracking.bundle(model)
    else:
        try:
            served = Direction.parse(model)
        except InputError:
            raise InputError(
                f"{model} is not a model. Give a direction such as en-de, a bundle folder, or a models:/ URI."
            ) from None
        registry = open_registry()
        bundle = registry.bundle(registry.require_champion(served))
    if direction:
        bundle.require_direction(Direction.parse(direction))
    return bundle


def translator_for(bundle: Bundle, settings: Settings = {}, device: str | None = None) -> Translator:
    from nmt_core.translator import Translator

    return Translator.of([bundle], bundle.decoding(settings), device)


def evaluate_bundle(
    bundle: Bundle, rows: Sequence[Row], settings: Settings = {}, device: str | None = None
) -> Evaluation:
    from nmt_core.evaluation import evaluate

    return evaluate(translator_for(bundle, settings, device), rows)


def evaluate_model(model: str | Path, data: str, direction: str | None, settings: Settings) -> Evaluation:
    bundle = find_model(model, direction)
    rows, settings = _read_set(data, bundle.direction, settings)
    return evaluate_bundle(bundle, rows, settings)


def promote_model(direction: str, model: str | Path, gate: str | None, settings: Settings) -> Decision:
    """Gate and policy are the last sweep's, unless `gate` and promotion.* say otherwise."""
    from tasks.promotion import Challenge, latest_gate, promote

    bundle = find_model(model, direction)
    given, settings = _read_set(gate, bundle.direction, settings) if gate else ([], settings)
    Workspace.open()
    registry = open_registry()
    latest, policy, objective = latest_gate(registry, bundle.direction)
    if not (given or latest):
        raise InputError(f"no sweep has made a gate set for {direction} yet. Give one with --data.")
    changes = {key.removeprefix("promotion."): value for key, value in settings.items()}
    policy = Promotion.parse(policy.model_dump() | changes, "promotion")
    return promote(
        registry,
        Challenge(bundle, given or latest, policy, str(model), objective=objective),
        partial(evaluate_bundle, device=policy.device),
    )


def roll_back_direction(direction: str) -> Decision:
    from tasks.promotion import roll_back

    return roll_back(open_registry(), Direction.parse(direction))


def split_off(section: str, settings: Settings) -> tuple[Settings, Settings]:
    """The settings in a section, without its name, and all the others."""
    prefix = f"{section}."
    inside = {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}
    return inside, {key: value for key, value in settings.items() if not key.startswith(prefix)}


def _read_set(location: str, direction: Direction, settings: Settings) -> tuple[list[Row], Settings]:
    """The rows, read as data.* says, and the remaining settings."""
    from nmt_core.data.sources import HeldOutSet

    reading, others = split_off("data", settings)
    config = DataConfig.parse({"train": location, "test": location, **reading}, "data")
    with tempfile.TemporaryDirectory() as cache:
        return HeldOutSet.locate(config, "test", direction, Path(cache)).rows(), others
