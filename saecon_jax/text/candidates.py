"""The candidate relations among tagged spans. Training and mining use the same ones."""

import polars as pl

from saecon_jax.schema import NO_TARGET, RELATION_SCHEMA, Head, Role

MAX_LINK_CHARACTERS = 160
"""The largest gap between two spans that can be related."""

_PAIRS = (
    (Head.OPINION_LINK, Role.ASPECT, Role.OPINION),
    (Head.PREFERENCE, Role.ENTITY, Role.ENTITY),
    (Head.PREDICATE_LINK, Role.ENTITY, Role.PREDICATE),
    (Head.PREDICATE_LINK, Role.ASPECT, Role.PREDICATE),
)
_UNSTATED = ((Head.OPINION_LINK, Role.OPINION), (Head.PREFERENCE, Role.ENTITY))


def generate_candidates(spans: pl.DataFrame) -> pl.DataFrame:
    """Returns, in `RELATION_SCHEMA`, every pair of nearby `spans` that a head can relate.

    Each opinion is also paired with the implicit aspect, and each entity with the unstated
    product. Both are `NO_TARGET`. Every span must have its own `target_id`.
    """
    by_role = {
        role: spans.lazy().filter(role=role.value).select("text_id", "start", "end", "target_id")
        for role in Role
    }
    frames = [
        by_role[role].select(
            "text_id", task=pl.lit(head.value), target_a=NO_TARGET, target_b="target_id"
        )
        for head, role in _UNSTATED
    ]
    gap = pl.max_horizontal(pl.col("start_b") - pl.col("end"), pl.col("start") - pl.col("end_b"))
    for head, role_a, role_b in _PAIRS:
        pairs = by_role[role_a].join(
            by_role[role_b], "text_id", suffix="_b", maintain_order="left_right"
        )
        is_distinct = pl.col("end") <= pl.col("start_b") if role_a is role_b else True
        frames.append(
            pairs.filter(gap <= MAX_LINK_CHARACTERS, is_distinct).select(
                "text_id", task=pl.lit(head.value), target_a="target_id", target_b="target_id_b"
            )
        )
    return pl.concat(frame.cast(RELATION_SCHEMA) for frame in frames).collect()
