"""About how many trials a direction will run, for how long, and on how much disk. Nothing is read for it."""

import math
from functools import cache

from pydantic import BaseModel

from nmt_core.data.lines import DECOMPRESSORS
from nmt_core.data.sources import Sources
from nmt_core.sizing import Hardware, Sizing
from search_spaces.space import Space
from tasks.budget import Timetable
from tasks.config import SweepConfig

_COMPRESSION = 4
_CACHE_BYTES_PER_CHARACTER = 2.5  # prepared text, and token ids
_OUTSIDE_TRAINING = 1.2
_BYTES_PER_PARAMETER = 4.5  # weights, with the tokenizer and the lexicon


class Estimate(BaseModel):
    trials: int
    minutes: float
    megabytes: float


def estimate(config: SweepConfig, space: Space, sources: Sources, hardware: Hardware, hosts: int) -> Estimate:
    """From the size of the files, for trials of the default's size with none pruned."""
    paths = [file.path for corpus in sources.train for part in corpus.parts for file in part]
    characters = sum(
        path.stat().st_size * (_COMPRESSION if path.suffix.lower() in DECOMPRESSORS else 1) for path in paths
    )
    alone = Sizing(max(characters, 1), hardware)
    settings = space.nearest({}, cache(alone.defaults))[1]
    shared = hardware.model_copy(update={"company": alone.company(settings)})
    lanes, budget = hosts * shared.company, config.budget.or_usual()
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
