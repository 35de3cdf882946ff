"""The records of a run, in unusual environments and from other releases."""

from importlib.metadata import PackageNotFoundError

import pytest

import saecon_jax
from saecon_jax import ErrorCode, InputError
from saecon_jax.models import storage
from saecon_jax.models.saecon import SaeconConfig
from tests.training.runs import STORED


@pytest.fixture
def metadata():
    stored = storage.load_metadata(STORED / "saecon-format-1")
    return stored.model_copy(update={"config": SaeconConfig().model_dump(mode="json")})


def test_output_directory_with_a_recursive_glob_is_rejected(tmp_path):
    with pytest.raises(InputError) as error:
        storage.validate_run_directory(tmp_path / "a**b", resume=False)
    assert error.value.code is ErrorCode.INVALID_OUTPUT


def test_run_finishes_without_distribution_metadata(metadata, tmp_path, monkeypatch):
    def raise_not_found(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(storage, "version", raise_not_found)
    storage.begin_run(tmp_path, metadata, SaeconConfig)
    storage.finish_run(tmp_path, metadata, {})
    assert storage.load_metadata(tmp_path).versions == {"saecon-jax": saecon_jax.__version__}


def test_run_that_recorded_no_encoder_revision_resumes(metadata, tmp_path):
    storage.begin_run(tmp_path, metadata, SaeconConfig)
    metadata.encoder.revision = "1"
    assert storage.begin_run(tmp_path, metadata, SaeconConfig)


def test_setting_that_a_run_did_not_record_had_its_default(metadata, tmp_path):
    del metadata.config["lessons"]["votes"]
    storage.begin_run(tmp_path, metadata, SaeconConfig)
    metadata.config["lessons"]["votes"] = 0.0
    assert storage.begin_run(tmp_path, metadata, SaeconConfig)
    metadata.config["lessons"]["votes"] = 1.0
    with pytest.raises(InputError) as error:
        storage.begin_run(tmp_path, metadata, SaeconConfig)
    assert error.value.parameter == "lessons.votes"
