import zipfile
from datetime import date, datetime, time, timedelta

import pytest
import xlsxwriter

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.readers import read_table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.xlsx"


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (1.234e-10, "General", "1.234e-10"),
        (0.123456789012345, "0.00", "0.123456789012345"),
        (-2.5e30, "General", "-2.5e+30"),
        (999_999_999_999_999, "General", "999999999999999"),
        (0, "General", "0"),
        (100, "General", "100"),
        (True, "General", "true"),
        (False, "General", "false"),
        ("007", "@", "007"),
        (date(2024, 5, 1), "yyyy-mm-dd", "2024-05-01"),
        (datetime(2024, 5, 1, 10, 30), "yyyy-mm-dd hh:mm", "2024-05-01 10:30:00"),
        (time(10, 30), "hh:mm", "10:30:00"),
        (time(0, 0), "hh:mm", "00:00:00"),
        (timedelta(hours=26, minutes=5), "[h]:mm", "26:05:00"),
        (-0.0625, "[h]:mm", "-01:30:00"),
    ],
)
@pytest.mark.parametrize("date_1904", [False, True])
def test_typed_cell_keeps_its_value(path, value, number_format, expected, date_1904):
    with xlsxwriter.Workbook(path, {"date_1904": date_1904}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write(0, 0, "text")
        sheet.write(1, 0, value, workbook.add_format({"num_format": number_format}))
    assert read_table(path, ["text"]).get_strings("text").to_list() == [expected]


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "#SPILL!", "#CALC!", "#FUTURE!"])
def test_error_cell_is_read_as_its_text(path, tmp_path, error):
    with xlsxwriter.Workbook(tmp_path / "template.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["text", "Fine"])
        sheet.write_formula(1, 1, "=A1:A2", value="#REF!")
    # xlsxwriter types only the classic error values as errors.
    with zipfile.ZipFile(tmp_path / "template.xlsx") as template, zipfile.ZipFile(path, "w") as out:
        for name in template.namelist():
            out.writestr(name, template.read(name).replace(b"#REF!", error.encode()))
    assert read_table(path, ["text"]).frame.rows() == [("Fine", error)]


def write_hidden_and_visible_sheets(path, hide_method, visible_header):
    with xlsxwriter.Workbook(path) as workbook:
        hidden, visible = workbook.add_worksheet(), workbook.add_worksheet()
        hidden.write_column(0, 0, ["text", "Hidden"])
        visible.write_column(2, 1, [visible_header, "Visible"])
        visible.activate()
        getattr(hidden, hide_method)()


@pytest.mark.parametrize("hide_method", ["hide", "very_hidden"])
def test_hidden_sheet_is_skipped(path, hide_method):
    write_hidden_and_visible_sheets(path, hide_method, "text")
    assert read_table(path, ["text"]).frame.rows() == [("Visible",)]


def test_missing_column_error_mentions_hidden_sheets(path):
    write_hidden_and_visible_sheets(path, "hide", "body")
    with pytest.raises(InputError) as caught:
        read_table(path, ["text"])
    assert caught.value.code == ErrorCode.MISSING_COLUMN
    assert "hidden sheets" in caught.value.message
    assert "'body'" in caught.value.message


def test_row_numbers_count_leading_empty_rows(path):
    write_hidden_and_visible_sheets(path, "hide", "text")
    assert read_table(path, ["text"]).lines.tolist() == [4]


def test_empty_workbook_is_refused(path):
    xlsxwriter.Workbook(path).close()
    with pytest.raises(InputError) as caught:
        read_table(path, ["text"])
    assert caught.value.code == ErrorCode.INSUFFICIENT_DATA
