"""The training mixture of the built-in models."""

import polars as pl

from saecon_jax.config.base import list_presets
from saecon_jax.datasets.catalog import DATASETS, get_sentence_keys, load_corpus_table
from saecon_jax.datasets.epochs import MixtureAugmentationConfig, generate_epochs
from saecon_jax.datasets.markup import parse_markup, read_synthetic_lines
from saecon_jax.datasets.mixture import CORPORA, load_evaluation_keys, load_mixture
from saecon_jax.training.building import load_build_config


def test_corpus_is_cycled_over_the_epochs():
    records = list(map(parse_markup, read_synthetic_lines()[:30]))
    rates = MixtureAugmentationConfig(**dict.fromkeys(MixtureAugmentationConfig.model_fields, 0))
    epochs = generate_epochs({"corpus": records}, {"corpus": 0.5}, rates, seed=0)
    texts = [record.text for record in next(epochs) + next(epochs)]
    assert sorted(texts) == sorted(record.text for record in records)


def test_recipes_use_the_known_corpora():
    pools = (load_build_config(name).pool for name in list_presets("build"))
    assert set().union(*pools) == CORPORA.keys()


def test_train_dev_and_test_sentences_are_disjoint(corpora):
    config = load_build_config("fast")
    train, dev = (
        set(get_sentence_keys([record.text for part in split.values() for record in part]))
        for split in load_mixture(config.pool, config.training.dev_fraction)
    )
    tables = [load_corpus_table(name, "test") for name, files in DATASETS.items() if files.test]
    test = set(get_sentence_keys(pl.concat([table.get_strings("text") for table in tables])))
    assert len(train) > 25_000
    assert train & dev == set()
    assert (train | dev) & (test | load_evaluation_keys()) == set()
