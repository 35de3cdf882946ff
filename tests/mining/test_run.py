import subprocess
import sys

import polars as pl
import pytest

import saecon_jax
from saecon_jax import ErrorCode, InputError
from saecon_jax.io.writers import write_table
from saecon_jax.mining import options, shards
from saecon_jax.mining.shards import ShardStore
from tests.mining.stub import build_stub_model

FILES = {"aspects.csv", "comparisons.csv", "documents.csv", "ranking.csv", "report.html"}
FILES |= {"themes.csv", "themes.txt", "competitors.csv", "summary.xlsx", "run.json"}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def reviews_file(reviews, tmp_path):
    write_table(reviews, path := tmp_path / "reviews.jsonl")
    return path


@pytest.fixture
def expected_files(stub_model, reviews_file, tmp_path):
    saecon_jax.mine_to_folder(reviews_file, tmp_path / "expected", stub_model)
    return read_files(tmp_path / "expected")


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(options, "BATCH_CHARACTERS", 100)
    monkeypatch.setattr(options, "READ_CHUNK_SIZE", 3)
    monkeypatch.setattr(shards, "SCAN_SHARD_COUNT", 2)


@pytest.fixture
def shard_indices(stub_model, reviews_file, tmp_path, small_batches, monkeypatch):
    """Interrupts a run into `out` at its third shard, and records every shard that is added."""
    add_shard, indices = ShardStore.add_shard, []

    def add_or_interrupt(self, index, *frames):
        indices.append(index)
        if indices == [0, 1, 2]:
            raise KeyboardInterrupt
        add_shard(self, index, *frames)

    monkeypatch.setattr(ShardStore, "add_shard", add_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        saecon_jax.mine_to_folder(reviews_file, tmp_path / "out", stub_model)
    return indices


def test_documents_keep_every_input_row_and_column(mined, reviews):
    assert mined.documents.select(reviews.columns).equals(reviews)


def test_documents_have_a_status(mined):
    expected = [*["ok"] * 4, "empty_text", "ok", "ok", "too_long"]
    assert mined.documents["status"].to_list() == expected


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("sentences", [3, 2, 1, 2, 0, 2, 1, 0]),
        ("aspects", [3, 1, 0, 1, 0, 1, 1, 0]),
        ("comparisons", [0, 1, 1, 1, 0, 1, 0, 0]),
    ],
)
def test_documents_count_their_rows(mined, column, expected):
    assert mined.documents[column].to_list() == expected


@pytest.mark.parametrize("table", ["aspects", "comparisons"])
def test_label_is_blank_and_the_input_label_is_renamed(mined, table):
    assert getattr(mined, table)["label"].is_null().all()
    assert getattr(mined, table)["input_label"].is_not_null().all()


def test_other_languages_are_skipped_and_counted(stub_model, caplog):
    mined = stub_model.mine(["Die Pizza ist schlecht.", "The pizza is bad."])
    assert mined.documents["status", "aspects"].rows() == [("unsupported_language", 0), ("ok", 1)]
    assert "is unsupported_language" in caplog.text
    assert "1 review not read: not in English" in " ".join(mined.report.split())


def test_input_columns_may_have_any_name(stub_model):
    rows = [{"^a.*$": "The lens is great.", "*": "Orly", "value": 1, "count": 2}]
    mined = stub_model.mine(rows, text_column="^a.*$", product_column="*", by=["value", "count"])
    assert mined.aspects["aspect"].to_list() == ["lens"]


def test_encoding_applies_to_name_lists(stub_model, tmp_path):
    (path := tmp_path / "aspects.txt").write_text("Экран, screen\nlid\n", encoding="koi8-r")
    mined = stub_model.mine(["The screen is bad."], aspects=path, encoding="koi8-r")
    assert mined.aspects["aspect_name"].to_list() == ["Экран"]


def test_save_writes_the_files_of_a_streamed_run(
    stub_model, reviews_file, expected_files, tmp_path
):
    stub_model.mine(reviews_file).save(tmp_path / "saved")
    assert read_files(tmp_path / "saved") == expected_files
    assert expected_files.keys() == FILES


def test_formulas_are_escaped(expected_files):
    assert b",'=SUM(" in expected_files["documents.csv"]


def test_interrupted_run_writes_no_result(shard_indices, tmp_path):
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".unfinished"]


def test_resumed_run_in_small_batches_equals_a_single_batch(
    stub_model, reviews_file, expected_files, shard_indices, tmp_path
):
    saecon_jax.mine_to_folder(reviews_file, tmp_path / "out", stub_model)
    assert shard_indices[:4] == [0, 1, 2, 2]
    assert read_files(tmp_path / "out") == expected_files


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("aspects", ["screen"]), ("documents", ["Fine."]), ("model", build_stub_model(0.7))],
)
def test_resuming_with_other_arguments_is_rejected(
    stub_model, reviews_file, shard_indices, tmp_path, parameter, value
):
    arguments = {"documents": reviews_file, "model": stub_model, parameter: value}
    with pytest.raises(InputError) as error:
        saecon_jax.mine_to_folder(out=tmp_path / "out", **arguments)
    assert error.value.code == ErrorCode.RUN_MISMATCH
    assert error.value.parameter == parameter


@pytest.mark.parametrize("name", ["run.json", "1/documents.arrow", "0/input.arrow"])
def test_damaged_shard_is_reported(stub_model, reviews_file, shard_indices, tmp_path, name):
    (tmp_path / "out/.unfinished" / name).write_bytes(b"")
    with pytest.raises(InputError) as error:
        saecon_jax.mine_to_folder(reviews_file, tmp_path / "out", stub_model)
    assert error.value.code == ErrorCode.MALFORMED_FILE


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("id,Body\n1,Fine\n", [], "--text-column"),
        ("text\nFine\n", ["--by", "stars"], "--by"),
        ("text\nFine\n", ["--product-column", "sku"], "--product-column"),
        ("text\nFine\n", ["--entities", "absent.txt"], "absent.txt"),
        ("text\nFine\n", ["--themes", "absent.txt"], "absent.txt"),
        ("text\nFine\n", ["--rating-column", "score"], "--rating-column"),
        ("text\nFine\n", ["--date-column", "day"], "--date-column"),
        ("text\n", [], "in.csv"),
        ("id,text\n" + "1,Fine\n" * 5000 + "2,a,b\n", [], "line 5002"),
    ],
    ids=[
        "text_column",
        "by",
        "product_column",
        "entities",
        "themes",
        "rating_column",
        "date_column",
        "no_rows",
        "ragged_row",
    ],
)
def test_invalid_input_fails_before_any_output(run_cli, tmp_path, content, flags, expected):
    (tmp_path / "in.csv").write_text(content)
    status, _, stderr = run_cli("mine", tmp_path / "in.csv", "--out", tmp_path / "out", *flags)
    assert status == 1
    assert stderr.count("\n") == 1
    assert expected in stderr
    assert not (tmp_path / "out").exists()


def test_model_without_both_polarities_is_rejected():
    with pytest.raises(InputError) as error:
        build_stub_model(sentiments=("neutral", "positive")).mine("Fine.")
    assert error.value.code == ErrorCode.UNSUPPORTED_TASK


def test_mine_reads_a_directory_name_as_a_review(stub_model):
    assert stub_model.mine(".").documents["text"].to_list() == ["."]


def test_mine_to_folder_reads_a_directory_name_as_a_directory(stub_model, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").write_text("The lid leaks.\n")
    monkeypatch.chdir(tmp_path)
    saecon_jax.mine_to_folder("in", "out", stub_model)
    assert pl.read_csv("out/documents.csv")["source_file"].to_list() == ["a.txt"]


@pytest.mark.integration
def test_importing_the_run_module_defers_the_report_libraries():
    libraries = {"scipy.optimize", "jinja2", "plotly"}
    script = f"import sys, saecon_jax.mining.run; print({libraries} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
