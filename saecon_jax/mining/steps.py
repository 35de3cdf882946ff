"""The steps of mining that a run and the HTTP service share."""

from collections.abc import Callable, Iterable, Sequence

import polars as pl

from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.mining.naming import ProductNames
from saecon_jax.mining.opinions import BatchMiner, Opinions
from saecon_jax.mining.options import ValidatedInput
from saecon_jax.mining.review_extractor import ReviewExtractor
from saecon_jax.mining.sentence_extractor import SentenceExtractor
from saecon_jax.mining.shards import ShardStore
from saecon_jax.models.base import Feature
from saecon_jax.schema import Task
from saecon_jax.themes.theme_list import ThemeList

ReadFrames = Callable[[str], Iterable[pl.DataFrame]]
"""Returns the chunks of a field of `Opinions`."""


def get_mining_classes(pipelines: Sequence[Pipeline]) -> Sequence[str]:
    """Returns the sentiment classes of the last of `pipelines` that classifies aspects.

    Raises:
        InputError: They lack `negative` or `positive`.
    """
    classes = [p for p in pipelines if Task.ASPECT in p.tasks][-1].get_classes(Task.ASPECT)
    if not {"negative", "positive"} <= set(classes):
        message = (
            f"the model's classes are {', '.join(classes)}; mining needs negative and positive"
        )
        raise InputError(message, ErrorCode.UNSUPPORTED_TASK, "model")
    return classes


def merges_acronyms(pipelines: Sequence[Pipeline], validated: ValidatedInput) -> bool:
    """Returns `ShardStore.merges_acronyms`. A sentence-level model keeps its released results."""
    return _is_joint(pipelines) and validated.entities is None


def bind_miner(validated: ValidatedInput, first_document: int) -> Callable[..., BatchMiner]:
    """Returns a function from pipelines to their miner. Workers get it, so it holds no document."""
    products = ProductNames(validated.products, validated.entities)
    name_lists = validated.aspects, validated.entities
    columns = validated.text_column, validated.settings.product_column

    def build_miner(*pipelines: Pipeline) -> BatchMiner:
        extractor_class = ReviewExtractor if _is_joint(pipelines) else SentenceExtractor
        extractor = extractor_class(pipelines, products, *name_lists)
        return BatchMiner(extractor, products, *columns, first_document=first_document)

    return build_miner


def add_themes(shards: ShardStore, validated: ValidatedInput) -> tuple[ReadFrames, ThemeList]:
    """Returns a reader of the finished tables, and their themes."""
    # Every command imports this module, and only mining needs scikit-learn and SciPy.
    from saecon_jax.mining.theming import assign_themes

    themes = assign_themes(shards, validated)
    options = validated.text_column, themes.add_theme_column
    return lambda table: shards.iterate_output(table, *options), themes.theme_list


def concatenate_tables(read: ReadFrames) -> Opinions:
    """Returns the whole tables."""
    return Opinions(*(pl.concat(read(name), how="vertical_relaxed") for name in Opinions._fields))


def _is_joint(pipelines: Sequence[Pipeline]) -> bool:
    return Feature.OPINIONS in pipelines[0].model.features
