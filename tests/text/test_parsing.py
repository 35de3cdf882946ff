import pytest

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.text import parsing
from saecon_jax.text.parsing import Parser
from tests.text.builders import build_strings


def test_default_parser_loads_without_a_second_download_and_parses_english(monkeypatch):
    Parser()
    monkeypatch.setattr(parsing, "download_file", None)
    parser = Parser()
    words = parser.parse(build_strings(["Herons eat fish."]), cache=True)
    assert len(parser.labels) == 45
    assert words["head"].tolist() == [1, 1, 1, 1]
    labels = [parser.labels[index] for index in words["dependency"]]
    assert labels == ["nsubj", "ROOT", "dobj", "punct"]


def test_directory_without_a_pipeline_is_rejected(tmp_path):
    with pytest.raises(InputError) as error:
        Parser(tmp_path)
    assert error.value.code == ErrorCode.INVALID_MODEL
    assert error.value.parameter == "encoder.parser"
