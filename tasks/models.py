"""What users ask of one model, from the command line or through a flow.

MLflow and torch take seconds to import, so each is imported only on the paths that need it.
"""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast, get_args

from nmt_core.bundle import Bundle
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.splits import Row
from nmt_core.errors import InputError
from nmt_core.schema import Settings
from tasks.config import Alias, Promotion
from tasks.workspace import Workspace

if TYPE_CHECKING:
    from nmt_core.evaluation import Evaluation
    from nmt_core.translator import Translator
    from tasks.catalogue import Catalogue
    from tasks.decisions import Decision
    from tasks.registry import Registry


def _existing_workspace() -> Workspace:
    """Looking something up must not make one."""
    if not (workspace := Workspace.locate()).has_stores:
        raise InputError(f"there is no workspace at {workspace.home}. Run a sweep here, or set NMTSWEEP_HOME.")
    return Workspace.open()


def open_catalogue() -> Catalogue:
    from tasks.catalogue import catalogue_in

    return catalogue_in(_existing_workspace())


def open_registry() -> Registry:
    workspace = _existing_workspace()
    from tasks.registry import Registry
    from tasks.tracking import tracking_in

    return Registry(tracking_in(workspace))


def find_model(model: str | Path, direction: str | None = None) -> Bundle:
    """`model` is a direction (for its champion, or with @fast), a bundle folder, or an MLflow model URI."""
    if isinstance(model, Path) or (Path(model) / "manifest.json").exists():
        bundle = Bundle.open(Path(model).absolute())
    elif model.startswith(("models:/", "runs:/")):
        bundle = open_catalogue().bundle(model)
    else:
        try:
            served, alias = aliased(model)
        except InputError:
            raise InputError(
                f"{model} is not a model. Give a direction such as en-de, a bundle folder, or a models:/ URI."
            ) from None
        catalogue = open_catalogue()
        bundle = catalogue.bundle(catalogue.require_champion(served, alias).uri)
    return bundle.towards(Direction.parse(direction)) if direction else bundle


def aliased(text: str) -> tuple[Direction, Alias]:
    """Read en-de, or en-de@fast."""
    direction, _, alias = text.partition("@")
    if alias not in ("", *get_args(Alias)):
        raise InputError(f"{text}: the aliases are {' and '.join(get_args(Alias))}.")
    return Direction.parse(direction), cast(Alias, alias or "champion")


def translator_for(bundle: Bundle, settings: Settings = {}, device: str | None = None) -> Translator:
    bundle = bundle.decoding(settings)
    from nmt_core.translator import Translator

    return Translator.open(bundle, device)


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
    from tasks.promotion import latest_terms, promote

    served, alias = aliased(direction)
    bundle = find_model(model, str(served))
    given, settings = _read_set(gate, served, settings) if gate else ([], settings)
    Workspace.open()
    changes = {"alias": alias} | {key.removeprefix("promotion."): value for key, value in settings.items()}
    usual = latest_terms(registry := open_registry(), bundle, str(model), changes["alias"])
    if not (given or usual.gate):
        raise InputError(f"no sweep has made a gate set for {served} yet. Give one with --data.")
    policy = Promotion.parse(usual.policy.model_dump() | changes, "promotion")
    policy.require_guards(usual.tests)
    challenge = replace(usual, gate=given or usual.gate, policy=policy)
    return promote(registry, challenge, partial(evaluate_bundle, device=policy.device))


def roll_back_direction(direction: str) -> Decision:
    from tasks.promotion import roll_back

    return roll_back(open_registry(), *aliased(direction))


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
