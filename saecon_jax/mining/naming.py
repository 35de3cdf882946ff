"""Product names, and the name of each side of a comparison."""

from collections.abc import Sequence

import polars as pl

from saecon_jax.annotations import factorize_strings
from saecon_jax.text.keys import collapse_whitespace, compute_entity_keys, compute_initials
from saecon_jax.text.matching import normalize_names
from saecon_jax.text.names import NameList

_NAME_SUFFIX = "['\u2019]s?$|[ ,/-]+$"
"""A possessive or punctuation at the end of a tagged name."""


class ProductNames:
    """The names in the product column. `S100` stands for `Canon S100` if no other has that word.

    Args:
        names: The column's values. The first spelling of each name is used.
        entities: The user's list of entities, if any.
    """

    def __init__(self, names: Sequence[str], entities: NameList | None) -> None:
        self._entities = entities
        name, alias, words = pl.col("full_name"), pl.col("alias"), pl.col("words")
        products = (
            pl.DataFrame({"full_name": collapse_whitespace(pl.Series(names, dtype=pl.String))})
            .filter(name != "")
            .with_columns(key=compute_entity_keys(name))
            .unique("key", keep="first")
        )
        suffixes = (
            products.select(name, words=name.str.split(" "))
            .with_columns(index=pl.int_ranges(words.list.len()))
            .explode("index")
        )
        aliases = pl.concat(
            suffixes.select(name, alias=expression)
            for expression in (words.list.get("index"), words.list.slice("index").list.join(" "))
        )
        has_digit, has_letter = alias.str.contains(r"\d"), alias.str.contains(r"\p{L}")
        model_numbers = (
            aliases.filter(has_digit, has_letter | (alias.str.len_chars() > 2))
            .select(name, key=compute_entity_keys(alias))
            .filter(name.n_unique().over("key") == 1)
        )
        self._full_names = pl.concat([products, model_numbers]).unique("key", keep="first")

    def expand_names(self, names: pl.Series) -> pl.Series:
        """Replaces each product's spelling or model number with its full name."""
        keys = pl.DataFrame({"name": names, "key": compute_entity_keys(names)})
        matches = keys.join(self._full_names, "key", "left", maintain_order="left")
        return matches["full_name"].fill_null(matches["name"])

    def resolve_cells(self, cells: pl.Series) -> pl.Series:
        """Returns the entity that each product cell names: the listed one, if it has only one."""
        distinct, indices = factorize_strings(cells.fill_null(""))
        names = self.expand_names(collapse_whitespace(distinct).replace("", None))
        if self._entities is not None:
            mentions = self._entities.find_mentions(distinct).unique(["text_id", "name"])
            mentions = mentions.unique("text_id", keep="none")
            names = names.scatter(mentions["text_id"], mentions["name"])
        return names.gather(indices)


def resolve_sides(pairs: pl.DataFrame, products: ProductNames, *, has_list: bool) -> pl.DataFrame:
    """Names both sides of each comparison, and drops those of a product with itself.

    Args:
        pairs: `product`, and for each side its mention `entity_`, `type_` and listed `name_`.
        products: Expands model numbers.
        has_list: Whether the user listed the entities, in which case no other name is used.
    """
    product, names, is_brand = pl.col("product"), {}, {}
    for side in "ab":
        name, entity_type = pl.col(f"name_{side}"), pl.col(f"type_{side}")
        is_product, is_brand[side] = entity_type == "self", pl.lit(False)
        if not has_list:
            mentions = collapse_whitespace(pairs[f"entity_{side}"]).str.replace(_NAME_SUFFIX, "")
            pairs = pairs.with_columns(products.expand_names(mentions).alias(f"name_{side}"))
            name, key = pl.when(entity_type == "named").then(name), compute_entity_keys(name)
            is_product |= key.eq_missing(compute_initials(product)) & key.is_not_null()
            words = normalize_names(product).str.replace_all("-", " ")
            is_brand[side] = words.str.starts_with(normalize_names(name) + " ").fill_null(False)
        names[side] = pl.when(is_product).then(product).otherwise(name)
    # In a review of the `Canon S100`, a bare `Canon` is that product, unless it is its rival.
    is_own = {side: names[side].eq_missing(product) & product.is_not_null() for side in "ab"}
    pairs = pairs.with_columns(
        pl.when(~is_brand[side])
        .then(names[side])
        .when(~is_own[other])
        .then(product)
        .alias(f"name_{side}")
        for side, other in ("ab", "ba")
    )
    key_a, key_b = (compute_entity_keys(pl.col(f"name_{side}")) for side in "ab")
    return pairs.filter((key_a != key_b).fill_null(True))
