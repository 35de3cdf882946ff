"""A command replaces only its own unedited results, and never an input."""

from pathlib import Path

import pytest

import saecon_jax
from saecon_jax import InputError
from saecon_jax.cli import gml_infer
from saecon_jax.cli.main import main
from tests.cli.conftest import TINY_MODEL

ROWS = "text,aspect\nThe lid leaks.,lid\n"
NODES = "id,label\na,good\nb,bad\nc,\n"
GRAPH = ["--nodes", "nodes.csv"]
COMMANDS = {
    "predict": (main, ["predict", "rows.csv", "--model", str(TINY_MODEL), "--out", "out/a.csv"]),
    "mine": (main, ["mine", "rows.csv", "--model", str(TINY_MODEL), "--out", "out"]),
    "gml-out": (gml_infer.main, [*GRAPH, "--out", "out/a.csv"]),
    "gml-weights": (gml_infer.main, [*GRAPH, "--out", "b.csv", "--weights", "out/a.csv"]),
    "gml-evidence": (gml_infer.main, [*GRAPH, "--out", "b.csv", "--evidence", "out/a.csv"]),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    Path("rows.csv").write_text(ROWS)
    Path("nodes.csv").write_text(NODES)


def run_command(name, *flags):
    entry_point, arguments = COMMANDS[name]
    return entry_point([*arguments, *flags])


def get_output_path(name):
    return Path("out/aspects.csv" if name == "mine" else "out/a.csv")


@pytest.mark.parametrize("name", COMMANDS)
def test_users_file_is_refused_before_any_work(name, capsys):
    get_output_path(name).write_text("labels")
    assert run_command(name) == 1
    stderr = capsys.readouterr().err
    assert stderr.startswith(f"error: {get_output_path(name)}: ")
    assert "--overwrite" in stderr
    assert get_output_path(name).read_text() == "labels"


@pytest.mark.parametrize("name", COMMANDS)
def test_result_is_replaced_until_it_is_edited(name):
    assert run_command(name) == 0
    assert run_command(name) == 0
    result = get_output_path(name).read_bytes()
    get_output_path(name).write_bytes(result + b"edit")
    assert run_command(name) == 1
    assert run_command(name, "--overwrite") == 0
    assert get_output_path(name).read_bytes() == result


def test_result_of_another_command_is_refused():
    assert run_command("gml-out") == 0
    assert run_command("predict") == 1


def test_resumed_run_keeps_edited_tables():
    assert run_command("mine") == 0
    Path("out/.unfinished").mkdir()
    Path("out/aspects.csv").write_text("labels")
    assert run_command("mine") == 1
    assert Path("out/aspects.csv").read_text() == "labels"


@pytest.mark.parametrize(
    ("entry_point", "arguments"),
    [
        (main, ["predict", "~/aspects.csv", "--out", "aspects.csv"]),
        (main, ["predict", "aspects.csv", "--out", "~/aspects.csv"]),
        (main, ["predict", "link.csv", "--out", "aspects.csv"]),
        (main, ["mine", "~/aspects.csv", "--out", "."]),
        (main, ["mine", "rows.csv", "--aspects", "~/aspects.csv", "--out", "~"]),
        (gml_infer.main, ["~/aspects.csv", "--out", "aspects.csv"]),
        (gml_infer.main, [*GRAPH, "--edges", "~/aspects.csv", "--out", "aspects.csv"]),
    ],
)
def test_input_is_never_replaced(entry_point, arguments, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("aspects.csv").write_text(ROWS)
    Path("link.csv").symlink_to("aspects.csv")
    assert entry_point([*arguments, "--overwrite"]) == 1
    assert "input" in capsys.readouterr().err
    assert Path("aspects.csv").read_text() == ROWS


@pytest.mark.parametrize(
    "write",
    [
        lambda model, **options: model.predict_to_file("rows.csv", "out/aspects.csv", **options),
        lambda model, **options: model.mine("rows.csv").save("out", **options),
        lambda model, **options: saecon_jax.mine_to_folder("rows.csv", "out", model, **options),
    ],
    ids=["predict_to_file", "save", "mine_to_folder"],
)
def test_python_calls_need_overwrite_for_a_users_file(write, fast_model):
    Path("out/aspects.csv").write_text("labels")
    with pytest.raises(InputError) as raised:
        write(fast_model)
    assert raised.value.code == "output_exists"
    assert raised.value.parameter == "overwrite"
    write(fast_model, overwrite=True)
    assert "prediction" in Path("out/aspects.csv").read_text()


def test_save_never_replaces_the_mined_file(fast_model):
    Path("out/documents.csv").write_text(ROWS)
    with pytest.raises(InputError) as raised:
        fast_model.mine("out/documents.csv").save("out", overwrite=True)
    assert raised.value.code == "invalid_output"


def test_standard_output_leaves_no_marker(monkeypatch, tmp_path):
    monkeypatch.setenv("SAECON_CACHE", str(tmp_path / "cache"))
    assert gml_infer.main([*GRAPH, "--out", "-"]) == 0
    assert list(tmp_path.glob("cache/outputs/*")) == []
