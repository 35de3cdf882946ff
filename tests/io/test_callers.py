"""The graph reader and `Predictor` apply the encodings and limits of `io`."""

import pytest

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.labeling.graph_io import read_graph
from tests.mining.stub import build_stub_model


def test_graph_files_use_explicit_encoding(tmp_path):
    (tmp_path / "nodes.csv").write_text("id,label\nя,a\nю,b\n", "cp1251")
    (tmp_path / "edges.csv").write_text("source,target\nя,ю\n", "cp1251")
    graph = read_graph(tmp_path / "nodes.csv", tmp_path / "edges.csv", encoding="cp1251")
    assert graph.ids.to_list() == ["ю", "я"]


@pytest.mark.parametrize("name", ["^p.*$", "*"])
def test_graph_ignores_a_column_named_like_a_selector(tmp_path, name):
    (path := tmp_path / "nodes.csv").write_text(f"id,{name},p_a,p_b\n1,x,0.2,0.8\n")
    assert read_graph(path).classes == ["a", "b"]


@pytest.mark.parametrize("variant", ["up.", "UP ", "\uff55\uff50"])
def test_spelling_variant_of_a_node_label_is_not_a_new_class(tmp_path, variant):
    path = tmp_path / "nodes.csv"
    path.write_text(f"id,label\n1,up\n2,up\n3,{variant}\n4,down\n5,\n", "utf-8")
    assert read_graph(path).classes == ["down", "up"]


def test_xlsx_limit_is_checked_before_prediction(fast_model, tmp_path, monkeypatch):
    monkeypatch.setattr("saecon_jax.api.predictor.predict_tables", None)
    with pytest.raises(InputError) as caught:
        fast_model.predict_to_file([{"text": "a " * 20_000, "aspect": "a"}], tmp_path / "out.xlsx")
    assert caught.value.code == ErrorCode.LIMIT_EXCEEDED
    assert caught.value.location == "out.xlsx, row 2"


def test_sentence_with_over_40_entities_gives_its_document_a_status():
    names = [f"X{number}" for number in range(41)]
    mined = build_stub_model().mine([" ".join(names[1:]), " ".join(names)], entities=names)
    assert mined.documents["status"].to_list() == ["ok", "too_many_entities"]
    assert "too many names" in mined.report
