"""About how many trials a direction will run, for how long, and on how much disk. Nothing is read for it."""

import math
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from nmt_core.data.lines import DECOMPRESSORS
from nmt_core.runtime.devices import describe, open_device
from nmt_core.sizing import Hardware, Sizing
from tasks.budget import Timetable
from tasks.config import Budget
from tasks.lanes import layout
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


def outline(plan: Plan) -> dict[str, Any]:
    """What a dry run shows, for this machine."""
    devices, hardware = layout(describe(open_device()), plan.most_trials)
    directions, searched = {}, set[str]()
    for direction, planned in plan.directions.items():
        corpora = planned.sources.train if planned.sources and not planned.is_zero_shot else []
        figures = estimate(plan, planned, hardware, len(devices)).model_dump()
        directions[str(direction)] = {"train": [corpus.name for corpus in corpora], **figures}
        searched |= planned.spaces.train.varying() | planned.spaces.assemble.varying()
    return {
        "name": plan.config.name,
        "budget": plan.config.budget.or_usual().model_dump(),
        "searched": sorted(searched),
        "directions": directions,
        "total": {key: round(sum(one[key] for one in directions.values()), 1) for key in Estimate.model_fields},
    }


def estimate(plan: Plan, planned: Planned, hardware: Hardware, hosts: int) -> Estimate:
    """From the size of the files, for trials of the default's size with none pruned, and an even share of a total."""
    if not (paths := _training_files(plan, planned)):
        return Estimate(trials=0, minutes=_MINUTES_FOR_A_CONTEST, megabytes=0)
    characters = sum(map(_characters, paths)) or 1
    alone = Sizing(characters, hardware)
    settings = planned.spaces.train.nearest({}, cache(alone.defaults))[1]
    shared = hardware.model_copy(update={"company": alone.company(settings)})
    lanes, budget = hosts * shared.company, _budget(plan, planned)
    timetable = Timetable(budget, lanes, Sizing(characters, shared).useful_seconds, started=0)
    sizing = Sizing(characters, shared, timetable.trial_seconds)
    run = sizing.configure(settings)

    trial_minutes = _OUTSIDE_TRAINING * sizing.expected_seconds(run) / 60
    most_minutes = budget.minutes or math.inf
    rounds = max(1, min(math.ceil(budget.trials / lanes) if budget.trials else math.inf, most_minutes / trial_minutes))
    trials = int(min(budget.trials or math.inf, round(rounds) * lanes))
    size = _CACHE_BYTES_PER_CHARACTER * characters + _BYTES_PER_PARAMETER * sizing.parameters(run) * (trials + 1)
    minutes = min(most_minutes, rounds * trial_minutes)
    return Estimate(trials=trials, minutes=round(minutes, 1), megabytes=round(size / 1e6, 1))


def _training_files(plan: Plan, planned: Planned) -> list[Path]:
    if planned.sources:
        corpora = planned.sources.train if planned.trains_on_pairs else []
        monolingual = planned.sources.monolingual * 2  # once more for its translation
    else:
        corpora, monolingual = [corpus for sources in plan.sources for corpus in sources.train], []
    parallel = [file for corpus in corpora for part in corpus.parts for file in part]
    return [file.path for file in (*parallel, *monolingual)]


def _characters(path: Path) -> int:
    return path.stat().st_size * (_COMPRESSION if path.suffix.lower() in DECOMPRESSORS else 1)


def _budget(plan: Plan, planned: Planned) -> Budget:
    """Its own, or its even share of the total if that is less."""
    own, total = planned.config.budget.or_usual(), planned.config.total
    if not (planned.sources and total.is_set):
        return own
    trials = min(filter(None, (own.trials, (total.trials or 0) // len(plan.sources))), default=None)
    return Budget(trials=trials, minutes=min(filter(None, (own.minutes, planned.minutes)), default=None))
