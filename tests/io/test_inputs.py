import polars as pl
import pytest

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.inputs import open_table, read_examples, read_labels
from saecon_jax.io.readers import build_table, read_table
from saecon_jax.schema import EXAMPLE_SCHEMA, Task


def read_offsets(text, start, end):
    rows = [{"Body": text, "aspect": "pan", "Aspect Start": start, "aspect_end": end}]
    examples = read_examples(*open_table(rows, list(Task), columns={"text": "body"}))
    return examples.select("start_a", "end_a").row(0)


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("2", "5", (2, 5)),
        ("2.0", None, (2, 5)),
        (None, 5, (2, 5)),
        (None, "NA", (None, None)),
        ("x", "5", (-1, 5)),
        ("2.5", "5", (-1, -1)),
        ("2", "1e30", (-1, -1)),
    ],
)
def test_offsets_are_parsed(start, end, expected):
    assert read_offsets("A pan", start, end) == expected


@pytest.mark.parametrize(
    ("text", "start", "expected_start"),
    [("Hi.\nA pan", 7, 6), ("'- A pan", 4, 5), ("'- Hi.\nA pan", 9, 9), ("Hi.\r\nA pan", 6, 7)],
)
def test_offsets_shifted_by_a_spreadsheet_are_realigned(text, start, expected_start):
    assert read_offsets(text, start, start + 3) == (expected_start, expected_start + 3)


@pytest.mark.parametrize("start", [1, 99, -3])
def test_offsets_that_were_always_wrong_are_unchanged(start):
    assert read_offsets("Hi.\nA pan", start, start + 3) == (start, start + 3)


@pytest.mark.parametrize("task", Task)
@pytest.mark.parametrize("row_count", [0, 2])
def test_examples_have_the_example_schema(task, row_count):
    names = ["text", *task.columns, *(f"{name}_start" for name in task.target_columns)]
    examples = read_examples(*open_table(dict.fromkeys(names, (None,) * row_count), [task]))
    assert examples.schema == EXAMPLE_SCHEMA
    assert examples["text"].to_list() == [""] * row_count


def test_frame_with_compsent_columns_is_a_comparison_table():
    frame = pl.DataFrame(
        {"sentence": "X beats Y", "object_a": "X", "object_b": "Y", "most_frequent_label": "BETTER"}
    )
    table, task = open_table(frame, list(Task))
    assert task == Task.COMPARISON
    assert read_examples(table, task)["text", "name_a", "name_b"].row(0) == ("X beats Y", "X", "Y")
    assert read_labels(table, ["worse", "better"]).tolist() == [1]


def test_missing_column_error_names_the_columns_entry():
    with pytest.raises(InputError) as caught:
        open_table({"text": "a", "aspect": "a"}, [Task.ASPECT], columns={"text": "body"})
    assert caught.value.code == ErrorCode.MISSING_COLUMN
    assert caught.value.parameter == "columns.text"


@pytest.fixture
def labeled_table(tmp_path):
    (tmp_path / "a.csv").write_text("id,label\n1,Positive\n2,positive \n3,\n4,postive\n")
    return read_table(tmp_path / "a.csv", ["id"])


def test_labels_ignore_case_and_spaces(labeled_table):
    assert read_labels(labeled_table, ["positive", "postive"]).tolist() == [0, 0, -1, 1]


def test_misspelled_label_is_refused_with_a_suggestion(labeled_table):
    with pytest.raises(InputError) as caught:
        read_labels(labeled_table, ["positive", "negative"])
    assert caught.value.location.endswith("a.csv, line 5")
    assert "'postive'" in caught.value.message
    assert "'positive'" in caught.value.message


@pytest.mark.parametrize(
    ("columns", "code"),
    [({}, ErrorCode.MISSING_COLUMN), ({"label": " "}, ErrorCode.INSUFFICIENT_DATA)],
)
def test_unlabeled_table_is_refused_only_if_labels_are_required(columns, code):
    table = build_table({"text": "a"} | columns, ["text"])
    assert read_labels(table, ["positive"]).tolist() == [-1]
    with pytest.raises(InputError) as caught:
        read_labels(table, ["positive"], required=True)
    assert caught.value.code == code
