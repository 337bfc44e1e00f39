import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_core.config import ARCHITECTURES, RunConfig
from nmt_core.errors import InputError
from nmt_core.schema import parse_assignments, parse_yaml
from nmt_core.sizing import Hardware, Sizing

CPU = Hardware(gpus=[], threads=1, bfloat16=True)
GPU = Hardware(gpus=["cuda:0"], gpu_bytes=80 * 2**30, threads=1, bfloat16=True)


def test_yaml_scalars_mean_what_they_say():
    assert parse_yaml("[3e-4, no, on, 1_000, 2027-01-02, true, null, 010]", "") == [
        *(3e-4, "no", "on", 1000, "2027-01-02", True, None, "010")
    ]


def test_a_key_given_twice_is_refused():
    with pytest.raises(InputError, match=r"file, line 2: .*name is given twice"):
        parse_yaml("name: a\nname: b", "file")


def test_assignments_are_typed_and_patterns_stay_text():
    settings = parse_assignments(["train.learning_rate=3e-4", "data.dev={lang}.txt", "directions=*-en"])
    assert settings == {"train.learning_rate": 3e-4, "data.dev": "{lang}.txt", "directions": "*-en"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.lerning_rate": 1}, "unknown key train.lerning_rate. Did you mean learning_rate?"),
        ({"model.widht": 1}, "unknown key model.widht. Did you mean width?"),
        ({"train.dropout": 2}, "train.dropout: Input should be less than or equal to 0.9"),
        ({"model.attention": "dot"}, "model.attention: Input should be 'multihead', 'ssru' or 'average'"),
        ({"model.width": 30}, "model: width 30 must be a multiple of heads (4)"),
        (
            {"model.architecture": "lstm", "model.feed_forward_ratio": 2},
            "model.feed_forward_ratio does not apply to lstm. Remove it.",
        ),
    ],
)
def test_a_mistake_is_named_by_its_dotted_path(settings, message):
    with pytest.raises(InputError) as refusal:
        RunConfig.parse(settings)
    assert str(refusal.value) == message


@given(
    st.integers(10, 10**11),
    st.sampled_from([CPU, GPU]),
    st.none() | st.floats(0.1, 10**6),
    st.sampled_from(ARCHITECTURES),
)
def test_fitted_defaults_are_valid_for_any_job(characters, hardware, seconds, architecture):
    config = Sizing(characters, hardware, seconds).configure({"model.architecture": architecture})
    assert (config.model.architecture, config.train.max_seconds) == (architecture, seconds)


def test_the_default_model_grows_with_the_corpus_the_device_and_the_time():
    def width(characters, hardware, seconds):
        return Sizing(characters, hardware, seconds).configure({}).model.width

    assert width(10**9, CPU, 60) < width(10**9, CPU, 10_000) < width(10**9, GPU, 10_000) > width(10**6, GPU, 10_000)


def test_fewer_trials_share_a_gpu_as_models_grow_or_memory_shrinks():
    def company(hardware, width):
        return Sizing(10**6, hardware).company({"model.width": width})

    small_gpu = GPU.model_copy(update={"gpu_bytes": 4 * 2**30})
    assert company(GPU, 64) == 8 > company(small_gpu, 64) > company(GPU, 1024) == company(CPU, 64) == 1
