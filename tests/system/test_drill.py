"""The fault drill: SIGKILL at seeded moments. `make drill` runs all 30, and `make test` three."""

import os
import random
import time

import pytest

import nmtsweep
from tests.project import wait_for

# What appears in the workspace when a phase begins, and the seconds over which its kills are spread.
PHASES = {
    "preparation": ("scratch/quick/attempt", 1.5),
    "training": ("scratch/**/checkpoint.safetensors", 2.0),
    "logging": ("scratch/quick/en-de/*/*/bundle", 0.6),
    "evaluation": ("artifacts/quick/*/artifacts/test.json", 0.3),
    "promotion": ("artifacts/quick/*/artifacts/sets", 0.4),
}
MOMENTS = range(30) if os.environ.get("NMTSWEEP_DRILL") == "all" else (1, 2, 4)


@pytest.mark.parametrize("moment", MOMENTS, ids=lambda moment: f"{moment} {list(PHASES)[moment % len(PHASES)]}")
def test_a_killed_sweep_loses_and_repeats_nothing(project, moment, monkeypatch):
    (sign, spread), chance = list(PHASES.values())[moment % len(PHASES)], random.Random(moment)
    file = project.write_sweep(budget={"trials": 4})
    sweep = project.start("sweep", file)
    wait_for(lambda: project.has(sign), every=0.02)
    time.sleep(chance.uniform(0, spread))
    if moment % 2:
        sweep.kill()  # its children have to notice
    else:
        project.kill()
    assert sweep.wait() == -9
    wait_for(lambda: not project.processes())
    finished = {trial for trial in project.trials() if trial[2] in ("COMPLETE", "PRUNED")}

    result = project.sweep(file)
    assert result["trials"]["complete"] + result["trials"]["pruned"] == len(project.trials()) == 4
    assert finished <= set(project.trials())
    assert [status for _, status in project.runs("train")] == ["FINISHED"] * 4
    assert project.still_running() == project.processes() == []
    monkeypatch.setenv("NMTSWEEP_HOME", str(project.home))
    assert [(decision.action, decision.version) for decision in nmtsweep.history("en-de")] == [("promoted", 1)]
    assert nmtsweep.evaluate("en-de", "corpus/generated-test.{lang}").bleu == pytest.approx(result["test_bleu"])
