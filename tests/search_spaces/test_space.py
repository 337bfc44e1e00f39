import optuna
import pytest

from nmt_core.config import RunConfig
from nmt_core.errors import InputError
from search_spaces.space import SHIPPED, Spaces, plain_defaults


def samples(space, count=60):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    return [space.sample(study.ask(), plain_defaults) for _ in range(count)]


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_space_gives_valid_configs_and_holds_the_untuned_default(name):
    space = Spaces.load(name, {}).train
    for settings in samples(space):
        RunConfig.parse(settings)
    _, nearest = space.nearest({}, plain_defaults)
    assert nearest.items() <= plain_defaults(nearest["model.architecture"]).items()


def test_the_default_space_reaches_every_attention_type_and_ensemble_size():
    spaces = Spaces.load("default", {})
    assert len({(one["model.architecture"], one["model.attention"]) for one in samples(spaces.train)}) == 7
    assert {one["ensemble.size"] for one in samples(spaces.assemble)} == {1, 2, 3, 4}


def test_nested_and_dotted_spaces_are_the_same():
    nested = Spaces.load({"train": {"dropout": [0, 0.1]}, "lstm": {"model": {"width": [8, 16]}}}, {})
    assert nested == Spaces.load({"train.dropout": [0, 0.1], "lstm": {"model.width": [8, 16]}}, {})


def test_a_range_is_whole_only_where_its_setting_is():
    space = Spaces.load({"train.rdrop": {"low": 0, "high": 2}, "model.encoder_layers": {"low": 1, "high": 2}}, {})
    drawn = samples(space.train)
    assert {one["model.encoder_layers"] for one in drawn} == {1, 2}
    assert len({one["train.rdrop"] for one in drawn}) == len(drawn)


def test_fixed_settings_leave_the_search_and_rule_architectures_out():
    space = Spaces.load("default", {"model.attention": "dot", "train": {"learning_rate": 1e-3}}).train
    drawn = {(one["model.architecture"], one["model.attention"], one["train.learning_rate"]) for one in samples(space)}
    assert drawn == {("lstm", "dot", 1e-3)}


@pytest.mark.parametrize(
    ("space", "fixed", "message"),
    [
        ("defualt", {}, "Did you mean default?"),
        ({"train.lerning_rate": [1]}, {}, "unknown key train.lerning_rate. Did you mean learning_rate?"),
        ({"train.dropout": {"low": 0, "high": 2}}, {}, "train.dropout: Input should be less than"),
        ({"train.dropout": {"low": 0.3, "high": 0.1}}, {}, "low must be under high"),
        ({"train.dropout": {"low": 0.1, "hihg": 0.3}}, {}, "Did you mean high?"),
        ({"train.optimizer": {"times": [1, 2]}}, {}, "train.optimizer cannot take"),
        ({"model.width": [32, 36], "model.heads": [4, 8]}, {}, "width 36 must be a multiple of heads"),
        ({"model.width": {"low": 32, "high": 64}}, {}, "model.width"),
        ({"model.architecture": ["cnn"]}, {}, "among transformer, lstm"),
        ({"model.architecture": ["transformer", "lstm"], "model.attention": ["dot"]}, {}, "model.attention"),
        ("default", {"train.max_update": 5}, "fixed: unknown key train.max_update"),
    ],
)
def test_a_faulty_space_is_refused_before_any_trial(space, fixed, message):
    with pytest.raises(InputError, match=message):
        Spaces.load(space, fixed)
