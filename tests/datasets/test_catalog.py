from collections import Counter

import polars as pl
import pytest

from saecon_jax import InputError, load_dataset
from saecon_jax.datasets.catalog import DATASETS, load_corpus_table, load_training_tables
from saecon_jax.io.inputs import open_table, read_examples
from saecon_jax.schema import Task
from saecon_jax.text.matching import locate_mentions

RESTAURANTS = ["restaurants14", "restaurants15", "restaurants16"]


def read_corpus_examples(source):
    table, task = open_table(source, tuple(Task))
    return read_examples(table, task), task


@pytest.mark.usefixtures("corpora")
@pytest.mark.parametrize(
    ("name", "train", "test"),
    [
        ("compsent19", [1091, 4194, 474], [273, 1048, 119]),
        ("restaurants14", [805, 633, 2164], [196, 196, 728]),
        ("laptops14", [866, 460, 987], [128, 169, 341]),
        ("restaurants15", [280, 36, 963], [207, 37, 353]),
        ("restaurants16", [489, 72, 1319], [135, 32, 483]),
        ("laptops15", [765, 106, 1103], [329, 79, 541]),
        ("laptops16", [1084, 188, 1637], [274, 46, 481]),
        ("sentihood", [921, 2480], [462, 1217]),
        ("mams", [2764, 5042, 3380], [329, 607, 400]),
    ],
)
def test_label_counts_are_the_published_ones(name, train, test, caplog):
    for split, expected in [("train", train), ("test", test)]:
        counts = Counter(load_dataset(name, split)["label"])
        assert [counts[label] for label in sorted(counts)] == expected
    assert caplog.messages == []


@pytest.mark.usefixtures("corpora")
@pytest.mark.parametrize(
    "name", ["compsent19", "restaurants14", "restaurants16", "laptops14", "sentihood", "mams"]
)
@pytest.mark.parametrize("split", ["train", "test"])
def test_every_target_of_a_corpus_is_found(name, split):
    _, statuses = locate_mentions(*read_corpus_examples(load_dataset(name, split)))
    assert statuses.unique().to_list() == ["ok"]


@pytest.mark.usefixtures("corpora")
@pytest.mark.parametrize("name", DATASETS)
def test_frame_has_the_examples_of_the_file_under_standard_columns(name):
    frame = load_dataset(name, "train")
    examples, task = read_corpus_examples(frame)
    assert examples.equals(read_corpus_examples(load_corpus_table(name, "train"))[0])
    assert {"text", *task.columns, "label"} - set(frame.columns) == set()
    assert set(frame.select("^.*_(start|end)$").dtypes) <= {pl.Int64}


@pytest.mark.usefixtures("corpora")
def test_frame_keeps_the_other_columns_of_the_corpus():
    assert "domain" in load_dataset("compsent19", "test").columns


@pytest.mark.parametrize(
    ("name", "split", "parameter"),
    [("absent", "train", "dataset"), ("twitter", "test", "split"), ("mams", "count", "split")],
)
def test_unknown_dataset_or_split_is_rejected(name, split, parameter):
    with pytest.raises(InputError) as raised:
        load_dataset(name, split)
    assert raised.value.parameter == parameter


def test_modified_local_file_gives_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("SAECON_DATA", str(tmp_path))
    (tmp_path / "twitter").mkdir()
    (tmp_path / "twitter/train.raw").write_text("a fine $T$\nlid\n1\n")
    assert load_dataset(" Twitter", "train").rows() == [("a fine lid", "lid", 7, 10, "positive")]
    assert [record.levelname for record in caplog.records] == ["WARNING"]


@pytest.fixture(scope="module")
def training_rows(corpora):
    tables = load_training_tables(RESTAURANTS)
    return [row for table in tables for row in table.frame.drop("review_id").rows()]


def test_training_tables_have_no_duplicate_row(training_rows):
    assert len(training_rows) > 3900
    assert len(set(training_rows)) == len(training_rows)


def test_training_tables_have_no_test_sentence(training_rows):
    test_texts = {text for name in RESTAURANTS for text in load_dataset(name, "test")["text"]}
    assert test_texts & set(load_dataset("restaurants16", "train")["text"]) != set()
    assert test_texts & {row[0] for row in training_rows} == set()
