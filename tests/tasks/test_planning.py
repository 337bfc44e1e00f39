import re
import time

import pytest
import yaml

import nmtsweep
from nmt_core.data.direction import Direction
from nmt_core.schema import flatten
from tasks.budget import Timetable
from tasks.config import Budget, SweepConfig
from tasks.workspace import Workspace
from tests.helpers import write_sides


def directions(folder, train, patterns):
    (folder / "sweep.yaml").write_text(f"name: test\ndirections: {patterns}\ndata:\n  train: {train}")
    return list(nmtsweep.plan(folder / "sweep.yaml")["directions"])


def test_patterns_cover_the_languages_found(tmp_path):
    write_sides(tmp_path, "c", en="a", no="b", pt_BR="c")
    assert directions(tmp_path, "c.{lang}", '["en-*", no-en, en-no]') == ["en-no", "en-pt_BR", "no-en"]
    assert len(directions(tmp_path, "c.{lang}", '["*-*"]')) == 6


def test_patterns_cover_only_the_pairs_found(tmp_path):
    write_sides(tmp_path, "c.en-de", en="a", de="b")
    write_sides(tmp_path, "c.fr-en", en="a", fr="b")
    assert directions(tmp_path, "c.{pair}.{lang}", '["*-*"]') == ["de-en", "en-de", "en-fr", "fr-en"]


def test_unlabelled_columns_cannot_serve_a_direction_and_its_reverse(tmp_path):
    (tmp_path / "c.tsv").write_text("ba\tkiki\nbu\tkoko\n")
    assert directions(tmp_path, "c.tsv", "[xx-yy]") == ["xx-yy"]
    with pytest.raises(nmtsweep.InputError, match="does not say which language"):
        directions(tmp_path, "c.tsv", "[xx-yy, yy-xx]")


def test_overrides_change_only_the_directions_that_they_match(tmp_path):
    write_sides(tmp_path, "c", en="a", de="b", ja="c")
    (folder := tmp_path / "sweeps").mkdir()
    write_sides(folder, "own", en="a", ja="b")
    sweep = {"name": "s", "directions": "en-*", "data": {"train": "../c.{lang}"}, "budget": {"trials": 3, "minutes": 9}}
    overrides = {
        "*-ja": {"data": {"train": "own.{lang}"}, "budget.trials": 7, "train.seed": 4},
        "en-ja": {"space": {"train.dropout": {"low": 0, "high": 0.3}}},
    }
    (folder / "s.yaml").write_text(yaml.safe_dump(sweep | {"overrides": overrides}))
    config, plan = SweepConfig.read(folder / "s.yaml", {}), nmtsweep.plan(folder / "s.yaml")
    assert config.for_direction(Direction("en", "de")) == config
    own = config.for_direction(Direction("en", "ja"))
    assert (own.budget, own.fixed, own.space) == (
        Budget(trials=7, minutes=9),
        {"train.seed": 4},
        overrides["en-ja"]["space"],
    )
    assert plan["directions"]["en-ja"]["train"] == [f"{folder}/own.en"]
    assert [one["trials"] for one in (*plan["directions"].values(), plan["total"])] == [3, 7, 10]
    for faulty, message in (
        ({"fr-*": {}}, "matches none"),
        ({"*": {"name": "x"}}, "same for every"),
        ({"*": {"budget.x": 1}}, "overrides: .: unknown key"),
    ):
        with pytest.raises(nmtsweep.InputError, match=message):
            nmtsweep.plan(folder / "s.yaml", {"overrides": faulty})


def test_a_password_in_an_override_is_concealed_too():
    config = SweepConfig.parse(
        {
            "name": "s",
            "directions": "en-de",
            "data.train": "c",
            "overrides": {"*": {"data": {"dev": "http://me:hunter2@localhost/d"}}},
        }
    )
    assert "hunter2" not in config.with_locations(Workspace.open().conceal).model_dump_json()


def test_the_template_is_a_valid_sweep_with_every_comment_switched_on(tmp_path):
    file = nmtsweep.init(tmp_path / "new")
    (file.parent / "corpus").mkdir()
    for split in ("train", "dev", "gate", "test"):
        write_sides(file.parent / "corpus", split, en="a", de="b")
    assert list(nmtsweep.plan(file)["directions"]) == ["en-de", "de-en"]
    body = file.read_text().partition("\n\n")[2].replace("space: default", "")
    file.write_text(re.sub(r"(?m)^( {0,2})# ", r"\1", body))
    assert "ensemble.size" in nmtsweep.plan(file)["searched"]


def test_set_reaches_into_the_file_and_a_model_setting_becomes_fixed(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "name: 2027\ndirections: en-de\ndata: {train: c}\nbudget: {minutes: 3}\nfixed: {train: {seed: 1}}"
    )
    settings = {"budget.trials": 2, "train.dropout": 0, "fixed.train.seed": 7}
    config = SweepConfig.read(tmp_path / "s.yaml", settings)
    assert (config.name, config.budget) == ("2027", Budget(trials=2, minutes=3))
    assert flatten(config.fixed) == {"train.seed": 7, "train.dropout": 0}


@pytest.mark.parametrize("lanes", [1, 2, 8])
@pytest.mark.parametrize("useful_seconds", [1, 100, 10**6])
def test_several_trials_fit_any_time_limit(lanes, useful_seconds):
    timetable = Timetable(Budget(minutes=10), lanes, useful_seconds, time.monotonic())
    started = 0
    while timetable.allows_trial(started):
        timetable.spent_before += min(timetable.trial_seconds, timetable.training_seconds_left) * 1.05
        started += lanes
    assert started >= 4
    assert 450 < timetable.spent_before < 570
