"""The rows of a long document hold a window of its text."""

import polars as pl
import pytest

import saecon_jax
from saecon_jax.datasets.labeled import read_labeled
from saecon_jax.io.inputs import open_table
from saecon_jax.labeling.items import add_window_review_ids
from saecon_jax.schema import SENTIMENT_LABELS, Task

PARAGRAPH = "The screen is gorgeous. I bought it in May 👍.\r\nOrly is much better than Vesk. "
TEXTS = [PARAGRAPH * 130 + "The speaker is awful.", (PARAGRAPH * 70)[:5000]]
MENTION_COLUMNS = [("aspects", "aspect"), ("comparisons", "entity_a"), ("comparisons", "entity_b")]


@pytest.fixture(scope="module")
def mined(stub_model):
    return stub_model.mine(TEXTS, aspects=["screen", "speaker"], entities=["Orly", "Vesk"])


def test_documents_keep_the_whole_text(mined):
    assert mined.documents["text"].to_list() == TEXTS


def test_text_at_the_limit_is_not_windowed(mined):
    assert set(mined.aspects.filter(document=2)["text", "text_start"].rows()) == {(TEXTS[1], 0)}


@pytest.mark.parametrize(("table", "column"), MENTION_COLUMNS)
def test_offsets_count_from_the_window(mined, table, column):
    rows = getattr(mined, table).filter(document=1).to_dicts()
    assert len(rows) >= 130
    for row in rows:
        assert len(row["text"]) < 3200
        assert TEXTS[0].startswith(row["text"], row["text_start"])
        assert row["text"].startswith(row["sentence"], row["sentence_start"])
        assert row["text"][row[f"{column}_start"] : row[f"{column}_end"]] == row[column]


@pytest.mark.parametrize("table", ["aspects", "comparisons"])
def test_predict_reproduces_windowed_rows(fast_model, mined, table, tmp_path):
    mined.save(tmp_path)
    predictions = fast_model.predict(tmp_path / f"{table}.csv")["prediction"]
    assert predictions.to_list() == getattr(mined, table)["prediction"].to_list()


def test_gml_infer_reproduces_windowed_rows(fast_model, mined):
    predictions = saecon_jax.label_aspects(mined.aspects, fast_model).predictions()
    assert predictions["prediction"].to_list() == mined.aspects["prediction"].to_list()
    assert "review_id" not in predictions.columns


def test_windows_of_a_document_are_one_review(mined):
    frame = add_window_review_ids(open_table(mined.aspects, [Task.ASPECT])[0]).frame
    assert set(frame["document", "review_id"].rows()) == {(1, "1"), (2, None)}


def test_train_uses_every_windowed_row(fast_model, mined):
    table, task = open_table(mined.aspects.with_columns(label=pl.col("prediction")), [Task.ASPECT])
    _, record = read_labeled(table, task, SENTIMENT_LABELS, fast_model.model.get_preprocessor(task))
    assert record["rows"] == len(mined.aspects)
