"""The fast reader of edges files, against the general reader."""

import numpy as np
import polars as pl
import pytest

from saecon_jax.errors import InputError
from saecon_jax.io.readers import read_table
from saecon_jax.labeling.graph_io import read_graph
from saecon_jax.labeling.plain_csv import read_plain_csv

DTYPES = {"source": pl.UInt32(), "target": pl.String(), "kind": pl.Categorical()}
HEADER = "source,target,kind\n"


def write_file(directory, text, name="edges.csv"):
    (path := directory / name).write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "0,é,same\n10,b c,\n,, Different\n4000000000,d,same\n",
        HEADER + "1,a,same",
        "\ufeffkind,source\r\nsame,1\r\n,99\r\n",
    ],
    ids=["blank_cells", "no_final_newline", "bom_and_crlf"],
)
def test_plain_file_is_read_as_by_read_table(tmp_path, text):
    path = write_file(tmp_path, text)
    table, expected = read_plain_csv(path, DTYPES), read_table(path, ["source"])
    assert table.frame.cast(pl.String).rows() == expected.frame.rows()
    assert table.lines.tolist() == expected.lines.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Source,target\n1,a\n",
        "source,source\n1,2\n",
        *(HEADER + f"{source},a,same\n" for source in ("007", "+7", " 7", "-1", "7.0", "x")),
        *(HEADER + f"1,{target},same\n" for target in ('"a"', "'=a", "a\rb", "a,b")),
        HEADER + "1,a\n",
        HEADER + "\n1,a,same\n",
    ],
)
def test_irregular_file_is_left_to_read_table(tmp_path, text):
    assert read_plain_csv(write_file(tmp_path, text), DTYPES) is None


def read_edges(directory, rows, name):
    nodes = write_file(directory, "id,label\n0,x\n1,y\n2,\n10,\n", "nodes.csv")
    edges = write_file(directory, "source,target,relation,kind\n" + rows, name)
    return read_graph(nodes, edges).graph


def test_both_readers_give_the_same_relations(tmp_path):
    rows = (
        "0,2,Cites,same\n1,10,cites ,SAME\n,,,\n2,10,cites,same\n0,1,rival,\n1,2,cites,different\n"
    )
    graph = read_edges(tmp_path, rows.replace(",,,\n", ""), "plain.csv")
    expected = read_edges(tmp_path, rows, "blank_row.csv")
    assert graph.names.relations == ("cites (different)", "cites (same)", "rival")
    assert graph.names == expected.names
    np.testing.assert_array_equal(graph.edges.receivers, expected.edges.receivers)


@pytest.mark.parametrize("target", ["3", "11", "4000000000", "02"])
def test_integer_that_is_not_an_id_is_rejected(tmp_path, target):
    with pytest.raises(InputError, match=f"target '{target}' is not an id"):
        read_edges(tmp_path, f"0,2,r,same\n1,{target},r,same\n", "edges.csv")
