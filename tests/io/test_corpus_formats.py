"""The formats of the public corpora, as files that a user passes."""

import json

import pytest

from saecon_jax import InputError
from saecon_jax.io.inputs import open_table, read_examples
from saecon_jax.io.semeval import read_semeval
from saecon_jax.schema import Task

TASKS = tuple(Task)
XML_2014 = """<sentences><sentence id="1"><text>Hot tea &amp; cold tea, odd mugs.</text>
<aspectTerms><aspectTerm term="tea" polarity="negative" from="15" to="18"/>
<aspectTerm term="mugs" polarity="conflict" from="24" to="28"/></aspectTerms>
<aspectCategories><aspectCategory category="drinks" polarity="neutral"/></aspectCategories>
</sentence></sentences>"""
XML_2016 = """<Reviews><Review rid="7"><sentences><sentence id="7:0"><text>Fine tea.</text>
<Opinions><Opinion target="tea" category="DRINKS#QUALITY" polarity="positive" from="5" to="8"/>
<Opinion target="NULL" category="PLACE#GENERAL" polarity="neutral" from="0" to="0"/></Opinions>
</sentence></sentences></Review></Reviews>"""


@pytest.mark.parametrize(
    ("name", "xml", "expected"),
    [
        ("a.xml", XML_2014, ("Hot tea & cold tea, odd mugs.", "tea", "15", "18", None, "negative")),
        ("a.xml.gold", XML_2016, ("Fine tea.", "tea", "5", "8", "7", "positive")),
    ],
    ids=["2014", "2016"],
)
def test_semeval_terms_exclude_conflict_and_null(name, xml, expected, tmp_path):
    (tmp_path / name).write_text(xml)
    assert open_table(tmp_path / name, TASKS)[0].frame.rows() == [expected]


def test_semeval_categories_are_read_on_request(tmp_path):
    (path := tmp_path / "a.xml").write_text(XML_2014)
    assert read_semeval(path, categories=True).frame["category"].to_list() == ["drinks"]


@pytest.mark.parametrize(
    "xml",
    ['<!DOCTYPE s [<!ENTITY a "aa">]><s>&a;</s>', XML_2014[:90], "<s/>"],
    ids=["entities", "truncated", "empty"],
)
def test_invalid_xml_is_rejected(tmp_path, xml):
    (path := tmp_path / "a.xml").write_text(xml)
    with pytest.raises(InputError) as raised:
        read_semeval(path)
    assert raised.value.location == str(path)


def test_compsent_columns_are_recognized(tmp_path):
    header = ",id,object_a,object_b,sentence,most_frequent_label"
    (path := tmp_path / "a.csv").write_text(f"{header}\n3,X1,oak,elm,Oak beats elm.,BETTER\n")
    table, task = open_table(path, TASKS)
    examples = read_examples(table, task)
    assert examples["text", "name_a", "name_b"].rows() == [("Oak beats elm.", "oak", "elm")]
    assert table.get_strings("label").to_list() == ["BETTER"]


def test_sentihood_opinion_has_a_target_and_a_category(tmp_path):
    opinion = {"sentiment": "Negative", "aspect": "price", "target_entity": "AREA2"}
    records = [{"text": "No.", "opinions": []}, {"text": "AREA2is dear", "opinions": [opinion]}]
    (path := tmp_path / "a.json").write_text(json.dumps(records))
    examples = read_examples(*open_table(path, TASKS))
    assert examples.drop("^.*_b$", "is_implicit").rows() == [
        ("AREA2is dear", "AREA2", 0, 5, "price")
    ]


def test_other_json_is_rejected_with_the_json_lines_extension(tmp_path):
    (path := tmp_path / "a.json").write_text('{"text": "A table."}')
    with pytest.raises(InputError, match=r"\.jsonl"):
        open_table(path, TASKS)


def test_three_line_format_has_offsets_for_a_single_placeholder(tmp_path):
    path = tmp_path / "a.raw"
    path.write_bytes(b"a fine $T$ .\r\ntin lid\r\n1\r\n\r\n$T$ , oh $T$\r\nrain\r\nNegative\r\n")
    assert open_table(path, TASKS)[0].frame.rows() == [
        ("a fine tin lid .", "tin lid", "7", "14", "positive"),
        ("rain , oh rain", "rain", None, None, "Negative"),
    ]


def test_incomplete_three_line_record_names_its_line(tmp_path):
    (path := tmp_path / "a.raw").write_text("a $T$\nlid\n0\na $T$\nlid\na $T$\nlid\n1")
    with pytest.raises(InputError) as raised:
        open_table(path, TASKS)
    assert raised.value.location == f"{path}, line 4"


@pytest.mark.parametrize(
    ("extra_fields", "columns", "expected"),
    [
        ({}, None, Task.TARGETED_CATEGORY),
        ({}, {"label": "Target"}, Task.CATEGORY),
        ({"aspect": "lid"}, None, Task.ASPECT),
        ({"aspect": "lid"}, {"category": "target"}, Task.CATEGORY),
    ],
)
def test_task_is_detected_from_the_columns_and_their_mapping(extra_fields, columns, expected):
    row = {"text": "A lid.", "category": "price", "target": "good"} | extra_fields
    assert open_table([row], TASKS, columns=columns)[1] is expected
