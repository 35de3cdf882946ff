import polars as pl
import pytest

from saecon_jax.mining.naming import ProductNames
from saecon_jax.text.names import NameList


@pytest.mark.parametrize(
    ("name", "expected"),
    [("s-100", "Orly S100"), ("ORLY S100", "Orly S100"), ("G3", "G3"), ("Orly", "Orly")],
)
def test_unique_model_number_expands_to_its_product(name, expected):
    products = ProductNames(["Orly S100", "orly  s100", "Orly G3", "Vesk G3"], None)
    assert products.expand_names(pl.Series([name])).item() == expected


def test_cell_resolves_to_its_only_listed_entity():
    products = ProductNames([], NameList({"Orly": ["S100"], "Vesk": []}))
    cells = pl.Series(["The s100, black", "Orly S100", "Orly or  Vesk", " ", None])
    assert products.resolve_cells(cells).to_list() == ["Orly", "Orly", "Orly or Vesk", None, None]


def test_most_frequent_spelling_names_all_rows(stub_model):
    mined = stub_model.mine(["Screens.", "A screen.", "The screens."])
    assert mined.aspects["aspect_name"].to_list() == ["screens"] * 3
