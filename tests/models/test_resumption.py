"""A resumed run of a fine-tuned encoder ends with the same bits as an uninterrupted one."""

import pytest

from saecon_jax.runtime.cache import hash_file
from tests.training.runs import interrupt_at_checkpoint, read_metrics


def hash_array_files(directory):
    return {path.name: hash_file(path) for path in directory.glob("*.safetensors")}


@pytest.mark.parametrize(
    ("preset", "run_name", "checkpoint"), [("saecon", "", 4), ("sgml", "siamese", 3)]
)
def test_resumed_run_equals_an_uninterrupted_one(
    train_preset, get_predictor, tmp_path, caplog, preset, run_name, checkpoint
):
    expected = get_predictor(preset).model.directory
    with interrupt_at_checkpoint(checkpoint, run_name):
        train_preset(preset, tmp_path)
    with caplog.at_level("INFO", "saecon_jax"):
        train_preset(preset, tmp_path, resume=True)
    assert "resuming after step" in caplog.text
    assert hash_array_files(tmp_path) == hash_array_files(expected)
    assert read_metrics(tmp_path / run_name) == read_metrics(expected / run_name)
    assert list(tmp_path.rglob("checkpoints")) == []
