"""Hyperparameter sweeps for neural machine translation. The functions here are the commands' verbs."""

from nmt_core.errors import InputError
from nmtsweep.api import (
    champions,
    demo,
    evaluate,
    export,
    gc,
    history,
    init,
    load,
    plan,
    promote,
    report,
    rollback,
    schedule,
    sweep,
    train,
    translate,
    up,
)

__all__ = [
    "InputError",
    "champions",
    "demo",
    "evaluate",
    "export",
    "gc",
    "history",
    "init",
    "load",
    "plan",
    "promote",
    "report",
    "rollback",
    "schedule",
    "sweep",
    "train",
    "translate",
    "up",
]
