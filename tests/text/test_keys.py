import polars as pl
import pytest

from saecon_jax.text.keys import compute_aspect_keys, compute_entity_keys

SAME_ASPECTS = [
    *("Touch Pads/touchpad", "lens/lenses", "battery/batteries", "movie/movies", "case/cases"),
    *("menu/menus", "bus/buses", "box/boxes", "switch/switches", "knife/knives", "shoe/shoes"),
    *("tomato/tomatoes", "dress/dresses", "ad/ads", "pie/pies", "shelf/shelves", "size/sizes"),
]
DIFFERENT_ASPECTS = ["ship/shipping", "bed/bedding", "charge/charger", "new/news", "glass/glasses"]


@pytest.mark.parametrize("pair", SAME_ASPECTS + DIFFERENT_ASPECTS)
def test_aspect_keys_ignore_only_case_spacing_and_number(pair):
    first, second = compute_aspect_keys(pl.Series(pair.split("/")))
    assert (first == second) == (pair in SAME_ASPECTS)


def test_entity_keys_ignore_case_spaces_and_hyphens():
    assert compute_entity_keys(pl.Series(["WX-300", "wx  300"])).to_list() == ["wx300", "wx300"]
