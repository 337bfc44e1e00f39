import os
import shutil
import subprocess
import sys

import pytest

import nmtsweep
from nmt_core.bundle import Bundle
from nmt_core.config import DecodeConfig
from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from tasks.config import Promotion
from tasks.models import evaluate_bundle, open_registry
from tasks.promotion import Challenge, promote
from tasks.registry import Registry

EN_DE = Direction("en", "de")


@pytest.fixture
def challenge(blank_workspace, bundles, prepared, tmp_path):
    shutil.copytree(blank_workspace, tmp_path / "workspace")

    def make(name, sweep="nightly", **policy):
        bundle = bundles.get(name) or Bundle.open(tmp_path / name)
        own = Challenge(bundle, list(prepared.pairs("gate")), Promotion(**policy), name, sweep=sweep)
        return promote(open_registry(), own, evaluate_bundle)

    return make


def actions():
    return [(decision.action, decision.version) for decision in nmtsweep.history("en-de")]


def test_a_better_model_replaces_the_champion_and_carries_its_evidence(challenge):
    challenge("fair")
    assert "no gain" in challenge("weak").reason
    decision = challenge("good")
    assert actions() == [("promoted", 1), ("rejected", 1), ("promoted", 2)]
    version = open_registry().tracking.client.get_model_version_by_alias("nmtsweep-en-de", "champion")
    assert version.description == decision.reason
    assert float(version.tags["comparison.p_value"]) == decision.evidence.comparison.p_value < 0.05
    assert float(version.tags["champion_bleu"]) == nmtsweep.history("en-de")[0].evidence.challenger_bleu


def test_a_sweep_that_asks_again_gets_the_recorded_answer(challenge):
    first, lost = challenge("good"), challenge("weak")
    assert (challenge("good"), challenge("weak")) == (first, lost)
    assert len(actions()) == 2


def test_a_model_is_scored_as_served_so_a_harmful_shortlist_loses(challenge, bundles, tmp_path):
    Bundle.combine(
        tmp_path / "starved", [bundles["good"]], DecodeConfig(shortlist=1, frequent_words=0, precision="int8")
    )
    assert challenge("starved").promoted
    decision = challenge("good")
    assert decision.promoted and decision.evidence.comparison.gain > 3


def test_a_dry_run_moves_nothing(challenge):
    assert challenge("good", dry_run=True).action == "would promote"
    assert nmtsweep.champions() == {}
    assert challenge("good").promoted


def test_a_rolled_back_model_returns_only_when_a_person_asks(challenge, bundles, tmp_path):
    challenge("fair")
    challenge("good")
    assert nmtsweep.rollback("en-de").version == nmtsweep.champions()["en-de"].version == 1
    with pytest.raises(InputError, match="no champion before version 1"):
        nmtsweep.rollback("en-de")
    Bundle.combine(tmp_path / "retuned", [bundles["good"]], DecodeConfig(beam_size=2))
    for name in ("good", "retuned"):
        assert "rolled back as version 2" in challenge(name).reason
    assert challenge("good", sweep=None).version == 2


def test_a_decision_cut_short_is_completed_by_the_next_one(challenge, monkeypatch):
    challenge("fair")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Registry, "_carry_out", lambda *_: 1 / 0)
        challenge("good")
    assert nmtsweep.champions()["en-de"].version == 1
    challenge("weak")
    assert actions() == [("promoted", 1), ("promoted", 2), ("rejected", 2)]
    assert nmtsweep.champions()["en-de"].version == 2


def test_eight_racing_promotions_end_with_the_best_champion_and_a_whole_history(challenge, bundles, corpus, tmp_path):
    entrants = [bundles["good"]]
    for number in range(7):
        decode = DecodeConfig(beam_size=1 + number)
        entrants.insert(
            number % 2 * number, Bundle.combine(tmp_path / str(number), [bundles[("weak", "fair")[number % 2]]], decode)
        )
    command = [sys.executable, "-m", "nmtsweep", "promote", "en-de", "--data", f"{corpus}/generated-gate.{{lang}}"]
    racers = [
        subprocess.Popen([*command, bundle.folder], env=os.environ | {"OMP_NUM_THREADS": "1"}) for bundle in entrants
    ]
    assert [racer.wait() for racer in racers] == [0] * 8

    history, registry = nmtsweep.history("en-de"), open_registry()
    assert sorted(decision.model for decision in history) == sorted(str(bundle.folder) for bundle in entrants)
    assert [decision.previous_version for decision in history] == [None, *(one.version for one in history[:-1])]
    champion = registry.catalogue.champion(EN_DE)
    assert champion.version == history[-1].version
    assert registry.catalogue.bundle(champion.uri).digest == bundles["good"].digest
