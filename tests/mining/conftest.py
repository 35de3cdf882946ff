import polars as pl
import pytest

from saecon_jax.mining import theming
from saecon_jax.themes.theme_list import ThemeList
from tests.mining.stub import StubAssigner, build_stub_model

REVIEWS = [
    (
        "Orly K5",
        "5",
        "The screen is gorgeous. The speaker is terrible. Screens like this are great.",
    ),
    ("Orly K5", "4", "Orly K5 is much better than Vesk M2. The screen is excellent."),
    ("orly k5 ", "4", "Orly K5 is much better than Vesk M2!"),
    ("Vesk M2", "1", "This phone is far worse than the Orly K5.\r\nThe battery is awful."),
    ("Vesk M2", "2", "  "),
    (
        "Dunmore",
        "5",
        "Dunmore is faster than Pellin. 👩‍🍳  The cre\u0300me   brûlée was delicious.",
    ),
    ("Dunmore", "3", "=SUM(A1) <script>document.title='x'</script> The <b>screen</b> is awful."),
    (None, "3", "word " * 30_000),
]


@pytest.fixture(scope="session")
def reviews():
    frame = pl.DataFrame(REVIEWS, ["product", "label", "text"], orient="row")
    return frame.with_columns(id=pl.int_range(pl.len()).cast(pl.String).str.zfill(3))


@pytest.fixture(scope="session")
def stub_model():
    return build_stub_model()


@pytest.fixture(scope="module", autouse=True)
def stub_themes():
    theme_list = ThemeList([["display", "screen", "screens"]])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(theming, "discover_themes", lambda *_: theme_list)
        patch.setattr(theming, "ThemeAssigner", StubAssigner)
        yield


@pytest.fixture(scope="module")
def mined(stub_model, reviews, stub_themes):
    return stub_model.mine(reviews, by=["product", "label"])
