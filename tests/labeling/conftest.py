import pytest

import saecon_jax
from saecon_jax.labeling.lexicon import load_lexicon
from tests.reviews import reviews, write_lexicon


@pytest.fixture(scope="session")
def training_rows():
    return reviews(100, vague=0.3)


@pytest.fixture(scope="session")
def sgml_directory(tiny_encoder, training_rows, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sgml")
    settings = {
        "encoder.name": str(tiny_encoder),
        "encoder.learning_rate": 1e-2,
        "encoder.precision": "float32",
        "training.learning_rate": 1e-2,
        "training.batch_size": 16,
        "training.epochs": 20,
        "training.dev_share": 0.25,
        "siamese.width": 16,
    }
    saecon_jax.train(out=directory, model="sgml", train=training_rows, settings=settings)
    return directory


@pytest.fixture(scope="session")
def sgml_model(sgml_directory):
    return saecon_jax.load(sgml_directory)


@pytest.fixture
def tiny_lexicon(tmp_path, monkeypatch):
    write_lexicon(tmp_path)
    monkeypatch.setenv("SAECON_DATA", str(tmp_path))
    load_lexicon.cache_clear()
    yield
    load_lexicon.cache_clear()
