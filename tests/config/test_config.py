import shutil

import numpy as np
import pytest

from saecon_jax.config.base import list_presets, load_config
from saecon_jax.config.training import TrainingConfig
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.models.registry import get_model_class, read_config_values, resolve_config
from saecon_jax.models.saecon import SaeconConfig
from saecon_jax.models.sgml.config import SgmlConfig
from saecon_jax.optimization.optimizers import compute_rate_scales


def get_schema(preset):
    return get_model_class(read_config_values(None, preset)[0]["model"]).config_class


@pytest.mark.parametrize("name", list_presets())
def test_every_preset_loads_by_name_and_by_path(name):
    schema = get_schema(name)
    assert load_config(schema, name) == load_config(schema, list_presets()[name])


@pytest.mark.parametrize("name", list_presets())
def test_preset_inherits_nothing_from_the_default_preset(name):
    expected = load_config(get_schema(name), name)
    model = name if expected.model in ("miner", "classical") else expected.model
    assert resolve_config(model, name) == expected


def test_copy_of_a_preset_inherits_nothing(tmp_path):
    copy = shutil.copy(list_presets()["saecon-demo"], tmp_path)
    assert resolve_config("saecon", copy) == load_config(SaeconConfig, "saecon-demo")


@pytest.mark.parametrize("model", [*list_presets(), None])
def test_partial_config_file_overrides_only_its_own_keys(tmp_path, model):
    (tmp_path / "seed.toml").write_text("seed = 7")
    expected = load_config(get_schema(model or "saecon"), model or "saecon", {"seed": 7})
    assert resolve_config(model, tmp_path / "seed.toml") == expected


def test_settings_override_the_file_which_overrides_the_preset(tmp_path):
    (tmp_path / "run.toml").write_text("[training]\nepochs = 2\nbatch_size = 4")
    expected = {"training.epochs": 3, "training.batch_size": 4}
    config = resolve_config("ed-gat", tmp_path / "run.toml", {"training.epochs": 3})
    assert config == load_config(type(config), "ed-gat", expected)


def test_baseline_keeps_its_input_format_under_a_preset():
    assert resolve_config("bert-spc", "sgml-small").classifier.input_format == "pair"


def test_file_that_names_its_model_has_no_preset_by_default(tmp_path):
    (tmp_path / "run.toml").write_text('model = "saecon"')
    assert resolve_config(None, tmp_path / "run.toml") == SaeconConfig()


def test_default_sgml_config_equals_the_defaults():
    assert load_config(SgmlConfig, "sgml") == SgmlConfig()


def test_paper_config_equals_the_defaults():
    assert load_config(SaeconConfig, "saecon-paper", {"training.averaging": 0}) == SaeconConfig()


@pytest.mark.parametrize(("row_count", "expected"), [(150, 20), (2000, 8), (4607, 4), (10**6, 3)])
def test_auto_epochs_decrease_with_the_row_count(row_count, expected):
    assert TrainingConfig(epochs="auto").count_epochs(row_count) == expected


def test_explicit_epochs_ignore_the_row_count():
    assert TrainingConfig(epochs=1).count_epochs(150) == 1


def test_string_settings_are_converted_to_their_types():
    overrides = {"sgcn.layers": "3", "imbalance.flip": "true", "imbalance.class_weights": "1:2:3"}
    config = load_config(SaeconConfig, "saecon-paper", overrides)
    assert config.sgcn.layers == 3
    assert config.imbalance.flip is True
    assert config.imbalance.class_weights == (1, 2, 3)


def load_invalid_config(path, text):
    path.write_text(text)
    with pytest.raises(InputError) as error:
        load_config(SaeconConfig, path)
    return error.value


@pytest.mark.parametrize(
    ("text", "parameter"),
    [
        ("[sgcn]\nlayer = 3", "sgcn.layer"),
        ("[lstm]\nwidth = 3", "lstm"),
        ("[training]\nepochs = 0", "training.epochs"),
        ("[training]\nepochs = 'many'", "training.epochs"),
        ("[training]\nlearning_rate = nan", "training.learning_rate"),
        ("[analyzer]\nheads = 7", None),
        ("[analyzer]\npretrain_epochs = 1\n[encoder]\nfine_tune = true", None),
    ],
)
def test_invalid_setting_is_rejected_with_its_file_and_key(tmp_path, text, parameter):
    error = load_invalid_config(tmp_path / "run.toml", text)
    assert error.code == ErrorCode.INVALID_CONFIG
    assert error.parameter == parameter
    assert error.location == str(tmp_path / "run.toml")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[sgcn]\nlayer = 3", "sgcn.layers"),
        ("[training]\nepochs = 'many'", "'many'"),
        ("[analyzer]\nheads = 7", "analyzer.heads=7"),
        ("[analyzer]\npretrain_epochs = 1\n[encoder]\nfine_tune = true", "encoder.fine_tune"),
    ],
)
def test_error_message_names_the_value_or_the_related_key(tmp_path, text, expected):
    assert expected in load_invalid_config(tmp_path / "run.toml", text).message


def test_malformed_toml_is_rejected_with_its_file(tmp_path):
    error = load_invalid_config(tmp_path / "run.toml", "seed = 0\n[training")
    assert error.code == ErrorCode.MALFORMED_FILE
    assert error.location == str(tmp_path / "run.toml")


def test_linear_schedule_warms_up_and_decays_to_zero():
    config = TrainingConfig(schedule="linear", warmup=0.2)
    scales = compute_rate_scales(config, np.array([0.0, 1, 2, 6, 10]), 10)
    assert scales == pytest.approx([0, 0.5, 1, 0.5, 0])
