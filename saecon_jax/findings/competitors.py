"""Competitors: whom each product beats and loses to, and on which themes."""

from typing import NamedTuple

import polars as pl

from saecon_jax.findings.notes import format_count
from saecon_jax.findings.reviews import Reviews, compute_terms
from saecon_jax.findings.settings import RunSettings
from saecon_jax.findings.tables import find_indices
from saecon_jax.text.keys import compute_entity_keys, compute_initials

UNNAMED_PRODUCT = ""
"""The name, in contests, of a reviewed product whose name is unknown."""
MAX_LISTED_THEMES = 10

_MIN_PRODUCT_COMPARISONS, _MIN_PRODUCT_SHARE, _MAX_COMPARED_SHARE = 10, 0.05, 0.25
_MIN_NOUN_COUNT, _MIN_NOUN_SHARE = 5, 0.005


class Contests(NamedTuple):
    """The comparisons of two different, identified entities.

    Attributes:
        frame: The comparisons' columns, with `winner` and `loser`.
        products: `Reviews.products`, with the given or inferred name if no column has one.
    """

    frame: pl.DataFrame
    products: pl.DataFrame
    notes: list[str]


def resolve_contests(
    comparisons: pl.DataFrame, reviews: Reviews, aspect_names: pl.Series, settings: RunSettings
) -> Contests:
    """Identifies both sides of each comparison, so that no product is its own rival.

    Args:
        comparisons: The result of `read_comparisons`, with `product_id`.
        reviews: The reviews that count.
        aspect_names: The aspect of every opinion. A frequent one, such as "lounge", is ignored at
            the end of a name, and is no name by itself.
        settings: Has the product's name, if the user gave one.

    Returns:
        The contests, and notes on the other comparisons.
    """
    products, notes = reviews.products, []
    if has_no_products := products["entity"].is_null().all():
        name = settings.product_name or _infer_product_name(comparisons, reviews)
        if name is not None and settings.product_name is None:
            notes.append(
                f"There is no product column, and {name!r} is taken for the reviewed product, "
                "because many reviews name it and few of them compare it. To change that, run "
                "saecon report --product-name NAME."
            )
        products = products.with_columns(
            product=pl.lit(name, pl.String), entity=pl.lit(name or UNNAMED_PRODUCT)
        )
    rows = comparisons.join(products["product_id", "entity"], "product_id", maintain_order="left")
    nouns = _find_frequent_nouns(aspect_names) if settings.product_entities is None else None
    entities = products["entity"].drop_nulls().unique(maintain_order=True)
    names = pl.concat([entities, *(rows[f"name_{side}"].alias("entity") for side in "ab")])
    spellings = pl.DataFrame({"key": compute_entity_keys(names), "name": names}).drop_nulls()
    spellings = spellings.unique("key", keep="first")
    for side in "ab":
        column = f"name_{side}"
        keys = rows.select(_resolve_key(pl.col(column), entities, nouns)).to_series()
        spelled = spellings["name"].gather(find_indices(keys, spellings["key"]))
        is_own = pl.col(f"is_self_{side}") & has_no_products
        rows = rows.with_columns(pl.when(is_own).then("entity").otherwise(spelled).alias(column))
    is_a_better = pl.col("is_a_better")
    rows = rows.with_columns(
        winner=pl.when(is_a_better).then("name_a").otherwise("name_b"),
        loser=pl.when(is_a_better).then("name_b").otherwise("name_a"),
    )
    is_same = rows["winner"] == rows["loser"]
    causes = {
        "with an unnamed side, such as “other models”": is_same.null_count(),
        "of a product with itself": int(is_same.sum()),
    }
    if counts := [f"{format_count(n, 'comparison')} {cause}" for cause, n in causes.items() if n]:
        notes.append(f"The competitors and the ranking leave out {', and '.join(counts)}.")
    return Contests(rows.filter(~is_same), products, notes)


def summarize_competitors(
    contests: Contests, reviews: Reviews, themes: pl.DataFrame
) -> pl.DataFrame:
    """Counts the reviews that prefer each product to each rival, and the reverse.

    A comparison counts for both of its sides, whichever product's review it is in. If the reviewed
    product is unknown, every entity that is compared with a named one is a product.

    Returns:
        `product`, `rival`, `mentions` (the reviews that compare the two, and the product's reviews
        that name the rival), `wins`, `losses`, `win_themes` and `loss_themes`, by most losses.
    """
    frame, products, _ = contests
    sides = pl.concat(
        frame.select("document", "theme_id", product=own, rival=other, is_win=own == "winner")
        for own, other in (("winner", "loser"), ("loser", "winner"))
    ).filter(pl.col("rival") != UNNAMED_PRODUCT)
    if UNNAMED_PRODUCT not in products["entity"]:
        sides = sides.join(products, left_on="product", right_on="entity", how="semi")
    keys, is_win, document = ["product", "rival"], pl.col("is_win"), pl.col("document")
    pairs = sides.group_by(keys).agg(
        wins=document.filter(is_win).n_unique(), losses=document.filter(~is_win).n_unique()
    )
    named = (
        reviews.mentions.join(reviews.frame["document", "product_id"], "document")
        .join(products.select("product_id", product="entity"), "product_id")
        .join(pairs.with_columns(term=compute_terms(pl.col("rival"))), ["product", "term"])
    )
    mentions = pl.concat(part.select(*keys, "document") for part in (sides, named)).unique()

    theme_counts = (
        sides.join(themes, "theme_id")
        .group_by(*keys, "is_win", "theme", "is_general")
        .agg(count=document.n_unique())
        .sort("is_general", "count", "theme", descending=[False, True, False])
    )
    label = pl.format("{} ({})", "theme", "count")
    theme_lists = theme_counts.group_by(keys).agg(
        _join_labels(label.filter(mask)).alias(name)
        for name, mask in (("win_themes", is_win), ("loss_themes", ~is_win))
    )
    return (
        mentions.group_by(keys)
        .agg(mentions=pl.len())
        .join(pairs, keys)
        .join(theme_lists, keys)
        .cast({pl.UInt32: pl.Int64})
        .sort("losses", "wins", *keys, descending=[True, True, False, False])
    )


def _resolve_key(name: pl.Expr, entities: pl.Series, nouns: str | None) -> pl.Expr:
    """Returns the key of the product that `name` stands for in a review of `entity`, or its own.

    `nouns` is the pattern of the words that add nothing to a name, and is None for listed names,
    which are exact.
    """
    key, entity = compute_entity_keys(name), pl.col("entity")
    if nouns is None:
        return key
    product_keys = compute_entity_keys(entities).implode()
    words = compute_terms(name).str.replace(rf"( ({nouns}))+ $", " ")
    short_key = words.str.replace_all(" ", "")
    # `United` is `United Airlines`, but `Nova 2` is not `Nova 2 Pro`.
    is_brand = compute_terms(entity).str.starts_with(words) & ~words.str.contains(r"\d")
    return (
        pl.when(key.is_in(product_keys))
        .then(key)
        .when(short_key == "")
        .then(None)
        .when(short_key.is_in(product_keys))
        .then(short_key)
        .when(is_brand | (short_key == compute_initials(entity)))
        .then(compute_entity_keys(entity))
        .otherwise(key)
    )


def _join_labels(labels: pl.Expr) -> pl.Expr:
    rest = pl.when(labels.len() > MAX_LISTED_THEMES).then(
        pl.format("; and {} more", labels.len() - MAX_LISTED_THEMES)
    )
    return (labels.head(MAX_LISTED_THEMES).str.join("; ") + rest.fill_null("")).replace("", None)


def _find_frequent_nouns(aspect_names: pl.Series) -> str:
    """Returns a regular expression that matches the frequent one-word aspects."""
    counts = aspect_names.alias("name").value_counts()
    minimum = max(_MIN_NOUN_COUNT, _MIN_NOUN_SHARE * len(aspect_names))
    nouns = counts.filter(pl.col("count") >= minimum, pl.col("name").str.contains("^[a-z]+$"))
    return "|".join(f"{noun}s?" for noun in nouns["name"].sort()) or r"[^\s\S]"


def _infer_product_name(comparisons: pl.DataFrame, reviews: Reviews) -> str | None:
    """Returns the most compared name if it is mostly named outside comparisons, unlike a rival."""
    names = pl.concat(comparisons.select("document", name=f"name_{side}") for side in "ab")
    counts = names.drop_nulls().unique()["name"].value_counts().sort("count", "name")
    if counts.is_empty():
        return None
    name, compared_count = counts.row(-1)
    named_count = (reviews.mentions["term"] == compute_terms(pl.Series([name])).item()).sum()
    is_product = (
        _MIN_PRODUCT_COMPARISONS <= compared_count <= _MAX_COMPARED_SHARE * named_count
        and named_count >= _MIN_PRODUCT_SHARE * len(reviews.frame)
    )
    return name if is_product else None
