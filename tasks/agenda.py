"""Which direction a machine turns to next, and how a total budget is spent. It reads and writes nothing."""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from tasks.budget import closing_seconds
from tasks.config import Total

_TAIL = 4
_USUAL_GAIN = 0.05  # of the best score, until a direction's own trials say otherwise
_TURNS_FOR_EACH = 4  # in what is left of the total; more would spend too long opening directions


class Wave(IntEnum):
    """A direction starts once all of earlier waves have ended, since it may build on their models."""

    MULTILINGUAL = 0
    ORDINARY = 1
    BACK_TRANSLATED = 2
    ZERO_SHOT = 3


class Standing(BaseModel):
    wave: Wave = Wave.ORDINARY
    priority: float = 1
    stage: Literal["new", "sampled", "open", "closed", "done"] = "new"
    """An open direction's leader is training and welcomes help."""
    owner: str | None = None
    quota: int = 0
    """Of the total's trials, set aside for its owner."""
    trials: int = 0
    seconds: float = 0
    gain: float = 0
    """Expected of one more trial. 0 if its own budget allows none."""
    began: float = 0
    """When its budget in minutes began to run, by the clock."""


class Turn(BaseModel):
    role: Literal["lead", "assist", "sample"]
    """A leader sees the direction through to its decision. The others only train."""
    quota: int | None = None
    """How many trials it may add, if a total limits that."""
    is_first: bool = False
    """The quota is then only for a direction that has no model yet."""


def expected_gain(scores: Sequence[float], trials: int) -> float:
    """The next trial is the best of all with chance 1 / (trials + 1). It then gains about what the best few lie
    above the next, as it would if the scores had an exponential tail."""
    if not scores:
        return 1e9
    *best, floor = sorted(scores, reverse=True)[: _TAIL + 1]
    return fmean([_USUAL_GAIN * max(scores) + 0.1, *(score - floor for score in best)]) / (trials + 1)


def next_turn(standings: Mapping[str, Standing], total: Total, lanes: int) -> tuple[str, Turn] | None:
    """None if there is nothing to do until another machine ends its turn."""
    wave = min((one.wave for one in standings.values() if one.stage != "done"), default=Wave.ZERO_SHOT)
    current = {name: one for name, one in standings.items() if one.wave == wave and one.stage != "done"}
    free = {name: one for name, one in current.items() if not one.owner}
    shares_total = total.is_set and wave != Wave.MULTILINGUAL
    if shares_total:
        sharers = [one for one in standings.values() if one.wave != Wave.MULTILINGUAL]
        if sampled := _next_sample(sharers, free, wave, total, lanes):
            return sampled
        if any(one.quota for one in current.values()):
            return None
    if free:
        return max(free, key=lambda name: free[name].priority), Turn(role="lead", quota=0 if shares_total else None)
    return next(((name, Turn(role="assist")) for name, one in current.items() if one.stage == "open"), None)


def _next_sample(
    everyone: Sequence[Standing], free: Mapping[str, Standing], wave: Wave, total: Total, lanes: int
) -> tuple[str, Turn] | None:
    if new := [name for name, one in free.items() if one.stage == "new"]:
        quota = min(lanes, (total.trials or lanes * len(everyone)) // len(everyone))
        return max(new, key=lambda name: free[name].priority), Turn(role="sample", quota=quota, is_first=True)
    share = sum(one.wave <= wave for one in everyone) / len(everyone)  # the rest is kept for later waves
    trials_left = (total.trials or math.inf) * share - sum(one.trials + one.quota for one in everyone)
    even = 3600 * (total.hours or 0) / len(everyone)
    for_training = (even - closing_seconds(even)) * len(everyone) * share
    seconds_left = for_training - sum(one.seconds for one in everyone) if total.hours else math.inf

    def cost(one: Standing) -> float:
        return max(one.seconds, 1e-3) / max(one.trials, 1) if total.hours else 1

    hopeful = [name for name, one in free.items() if one.gain and lanes * cost(one) < 2 * seconds_left]
    if trials_left < 1 or not hopeful:
        return None
    name = max(hopeful, key=lambda name: free[name].priority * free[name].gain / cost(free[name]))
    left = min(trials_left, max(lanes, seconds_left / cost(free[name])))
    rounds = max(1, int(left / (lanes * _TURNS_FOR_EACH * len(free))))
    return name, Turn(role="sample", quota=int(min(left, rounds * lanes)))
