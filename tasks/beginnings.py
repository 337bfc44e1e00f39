"""What a train study begins with: its first trials, and those that it takes over from an earlier space."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from optuna.trial import FrozenTrial, TrialState, create_trial

from nmt_core.sizing import Sizing
from search_spaces.space import ARCHITECTURE, START, Defaults, Space
from tasks.studies import Study, best_first, trials

DEFAULT_ROLE = "default"


def starters(
    space: Space, defaults: Defaults, on_other_data: Sequence[Study], is_informed: bool
) -> dict[str, dict[str, Any]]:
    """The first trials' params, by role.

    They are the best on the latest other data if there is any, the untuned default, and then one trial of each
    other architecture, which a few random draws could miss. A sampler that `is_informed` by a past needs none of those.
    """
    default, settings = space.nearest({}, defaults)
    points = {DEFAULT_ROLE: default}
    if START in default:
        points["first fine-tuned"] = default | {START: "parent"}
    if not is_informed:
        others = [name for name in space.domains[ARCHITECTURE].corners() if name != settings[ARCHITECTURE]]
        points |= {f"first {name}": {ARCHITECTURE: name} for name in others}
    for study in reversed(on_other_data):
        if ranked := best_first(study):
            best, _ = space.nearest(ranked[0].user_attrs["settings"], defaults)
            return points if best in points.values() else {"best so far": best, **points}
    return points


def adopt(study: Study, earlier: Sequence[Study], space: Space, sizing: Sizing) -> list[FrozenTrial]:
    """Add the `earlier` studies' trials that this space could have drawn. Returns those that are new to it."""
    known = {trial.user_attrs.get("result", {}).get("run_id") for trial in trials(study)}
    adopted = []
    for other in earlier:
        for trial in trials(other, TrialState.COMPLETE, TrialState.PRUNED):
            run_id = trial.user_attrs["result"]["run_id"]
            if run_id not in known and (fitted := _refitted(trial, space, sizing)):
                known.add(run_id)
                adopted.append(fitted)
    study.add_trials(adopted)
    study.refresh()
    return adopted


def _refitted(trial: FrozenTrial, space: Space, sizing: Sizing) -> FrozenTrial | None:
    attributes = dict(trial.user_attrs)
    config = attributes["config"]
    sizing = replace(sizing, seconds=attributes["result"]["sized_for"])
    params, settings = space.nearest(config, sizing.defaults)
    would_be = sizing.configure(settings).flat()
    if any(would_be.get(path) != config.get(path) for path in {*settings, *attributes["settings"]}):
        return None
    if attributes.get("role") == DEFAULT_ROLE and params != space.nearest({}, sizing.defaults)[0]:
        del attributes["role"]
    return create_trial(
        state=trial.state,
        value=trial.value,
        params=params,
        distributions=space.distributions(params),
        user_attrs=attributes,
        intermediate_values=trial.intermediate_values,
    )
