"""About how many trials a direction will run, for how long, and on how much disk. Nothing is read for it."""

import math
from functools import cache

from pydantic import BaseModel

from nmt_core.data.direction import MULTILINGUAL
from nmt_core.data.lines import DECOMPRESSORS
from nmt_core.sizing import Hardware, Sizing
from tasks.budget import Timetable
from tasks.config import Budget
from tasks.planning import Plan, Planned

_MINUTES_FOR_A_CONTEST = 0.3
_COMPRESSION = 4
_CACHE_BYTES_PER_CHARACTER = 2.5  # prepared text, and token ids
_OUTSIDE_TRAINING = 1.2
_BYTES_PER_PARAMETER = 4.5  # weights, with the tokenizer and the lexicon


class Estimate(BaseModel):
    trials: int
    minutes: float
    megabytes: float


def estimate(plan: Plan, planned: Planned, hardware: Hardware, hosts: int) -> Estimate:
    """From the size of the files, for trials of the default's size with none pruned, and an even share of a total."""
    config, space, everyone = (
        planned.config,
        planned.spaces.train,
        [planned.sources] if planned.sources else plan.sources,
    )
    reads_pairs = planned.trains_on_pairs or not planned.sources
    paths = [
        file.path for one in everyone if reads_pairs for corpus in one.train for part in corpus.parts for file in part
    ]
    if not (paths := paths + [file.path for one in everyone if planned.sources for file in one.monolingual * 2]):
        return Estimate(trials=0, minutes=_MINUTES_FOR_A_CONTEST, megabytes=0)
    characters = sum(
        path.stat().st_size * (_COMPRESSION if path.suffix.lower() in DECOMPRESSORS else 1) for path in paths
    )
    alone = Sizing(max(characters, 1), hardware)
    settings = space.nearest({}, cache(alone.defaults))[1]
    shared = hardware.model_copy(update={"company": alone.company(settings)})
    lanes, budget = hosts * shared.company, config.budget.or_usual()
    if planned.sources and config.total.is_set:
        share = (config.total.trials or 0) // (len(plan.directions) - (MULTILINGUAL in plan.directions))
        trials, minutes = (
            min(filter(None, pair), default=None)
            for pair in ((share, budget.trials), (planned.minutes, budget.minutes))
        )
        budget = Budget.parse({"trials": trials, "minutes": minutes})
    timetable = Timetable(budget, lanes, Sizing(alone.characters, shared).useful_seconds, started=0)
    sizing = Sizing(alone.characters, shared, timetable.trial_seconds)
    run = sizing.configure(settings)
    seconds = _OUTSIDE_TRAINING * sizing.expected_seconds(run)
    rounds = min(
        math.ceil(budget.trials / lanes) if budget.trials else math.inf, 60 * (budget.minutes or math.inf) / seconds
    )
    trials = min(budget.trials or math.inf, max(1, round(rounds)) * lanes)
    return Estimate(
        trials=int(trials),
        minutes=round(min(budget.minutes or math.inf, max(1, rounds) * seconds / 60), 1),
        megabytes=round(
            (_CACHE_BYTES_PER_CHARACTER * characters + _BYTES_PER_PARAMETER * sizing.parameters(run) * (trials + 1))
            / 1e6,
            1,
        ),
    )
