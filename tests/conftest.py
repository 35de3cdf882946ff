import os
import shutil
from pathlib import Path

import jax
import pytest
from hypothesis import settings

# Most of the suite's time is compilation, which this halves. Commands that tests start inherit it.
is_unoptimized = os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1") == "1"
jax.config.update("jax_disable_most_optimizations", is_unoptimized)
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache, but share compiled code among themselves."""
    directory = tmp_path_factory.mktemp("cache")
    jax.config.update("jax_compilation_cache_dir", str(directory / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAECON_CACHE", str(directory))
        yield directory


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("SAECON_DATA"):
        pytest.skip("SAECON_DATA is not set")
    return Path(os.environ["SAECON_DATA"])


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from tests.support import write_tiny_encoder

    return write_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def tiny_parser(tmp_path_factory):
    from tests.support import write_tiny_parser

    return write_tiny_parser(tmp_path_factory.mktemp("parser"))


@pytest.fixture(scope="session")
def tiny_settings(tiny_encoder, tiny_parser):
    from tests.support import SAMPLES, TINY_NETWORK

    return TINY_NETWORK | {
        "encoder.name": str(tiny_encoder),
        "encoder.parser": str(tiny_parser),
        "sentiment.train": str(SAMPLES / "aspects.csv"),
    }


@pytest.fixture(scope="session")
def train_tiny(tiny_settings):
    """Trains a small version of the paper's config on the bundled sample."""
    import saecon_jax
    from tests.support import SAMPLES

    def train(out, settings=None, **arguments):
        arguments.setdefault("train", SAMPLES / "comparisons.csv")
        settings = tiny_settings | (settings or {})
        return saecon_jax.train(out=out, config="saecon-paper", settings=settings, **arguments)

    return train


@pytest.fixture(scope="session")
def saecon_directory(train_tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    train_tiny(directory)
    return directory


@pytest.fixture(scope="session")
def saecon_model(saecon_directory):
    import saecon_jax

    return saecon_jax.load(saecon_directory)


@pytest.fixture(scope="session")
def fast_model():
    import saecon_jax

    return saecon_jax.load()


@pytest.fixture
def run_cli(capsys):
    """Runs `saecon`, and returns its exit status, stdout and stderr."""
    from saecon_jax.cli.main import main

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit_error:
            status = exit_error.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def base_encoder(tiny_encoder, tmp_path_factory):
    from saecon_jax.encoder.pretrained import load_pretrained

    directory = shutil.copytree(tiny_encoder, tmp_path_factory.mktemp("base") / "encoder")
    load_pretrained(str(directory))[1].save(str(directory / "tokenizer.json"))
    return directory


@pytest.fixture(scope="session")
def build_tiny(base_encoder, tmp_path_factory):
    """Builds a joint model on the tiny encoder and some of the bundled examples."""
    from saecon_jax.config.base import parse_config
    from saecon_jax.datasets import mixture
    from saecon_jax.training.building import BuildConfig, build_model

    defaults = {"network.encoder": str(base_encoder), "network.width": 32, "training.epochs": 1}
    corpora = {name: list(mixture.CORPORA[name]())[::30] for name in ("examples", "made-up")}

    def build(settings):
        directory = tmp_path_factory.mktemp("built")
        config = parse_config(BuildConfig, {"pool": dict.fromkeys(corpora, 1)}, defaults | settings)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(mixture, "load_evaluation_keys", set)
            patch.setattr(mixture, "CORPORA", {name: part.copy for name, part in corpora.items()})
            build_model(config, directory)
        return directory

    return build


@pytest.fixture(scope="session")
def teacher(build_tiny):
    return build_tiny({"network.adapter_rank": 4, "training.learning_rate": 0.01})
