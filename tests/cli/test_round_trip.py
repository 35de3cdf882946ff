"""Results that were opened and saved in Excel are read back with the same predictions."""

import codecs
import csv
import io

import pytest
import xlsxwriter

import saecon_jax

TEXTS = [
    "The café\u2019s crème brûlée was burnt 😞 but the coffee was superb.",
    "Arrived today.\r\n\r\nThe screen is gorgeous.\r\nThe speaker is terrible.",
    "- Arrived today.\r\n- The battery is awful.",
    "+ The screen is gorgeous.",
]


def open_in_excel(path):
    """Excel on Windows decodes a file without a BOM as Windows-1252, and keeps only LF in cells."""
    data = path.read_bytes()
    text = data.decode("utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "cp1252", "replace")
    return list(csv.reader(io.StringIO(text, newline=None)))


def save_as_csv(rows, directory):
    with (path := directory / "saved.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def save_as_xlsx(rows, directory):
    with xlsxwriter.Workbook(path := directory / "saved.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
    return path


@pytest.mark.parametrize("save", [save_as_csv, save_as_xlsx])
@pytest.mark.parametrize("command", ["mine", "predict"])
def test_excel_round_trip_keeps_offsets_valid(fast_model, command, save, tmp_path):
    mined = fast_model.mine(TEXTS, aspects=["coffee", "screen", "speaker", "battery"])
    if command == "mine":
        mined.save(tmp_path)
    else:
        rows = mined.aspects.select("text", "aspect", "aspect_start", "aspect_end")
        fast_model.predict_to_file(rows, tmp_path / "aspects.csv")
    path = save(open_in_excel(tmp_path / "aspects.csv"), tmp_path)
    expected = ["positive", "positive", "negative", "negative", "positive"]
    assert fast_model.predict(path)["prediction"].to_list() == expected
    assert (
        saecon_jax.label_aspects(path, fast_model).predictions()["prediction"].to_list() == expected
    )


def test_offsets_that_were_always_wrong_stay_bad(fast_model):
    rows = [{"text": "Hi.\nThe lid leaks.", "aspect": "lid", "aspect_start": 2, "aspect_end": 5}]
    assert fast_model.predict(rows)["status"].to_list() == ["bad_offsets"]
