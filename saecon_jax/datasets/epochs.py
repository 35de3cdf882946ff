"""Drawing the augmented epochs of a built-in model from its mixture of corpora."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import cycle, islice
from random import Random

from pydantic import Field

from saecon_jax.config.base import Fraction, Section
from saecon_jax.datasets.augmentation import Augmenter, replace_aspect
from saecon_jax.datasets.mixture import DatasetMixture
from saecon_jax.datasets.records import AnnotatedText
from saecon_jax.datasets.typing_styles import StyleGenerator, join_records
from saecon_jax.schema import Task

_JOINED_CORPORA = ("memd", "memd-sentiments")
"""Their sentences are always joined into reviews: alone, they would contradict ASTE's, in which
an opinion without an aspect is not annotated."""
_MAX_JOINED_SENTENCES = 4


class MixtureAugmentationConfig(Section):
    """The rate of each augmentation, among the texts that allow it."""

    names: Fraction = Field(0.3, description="rate of renaming entities")
    own_names: Fraction = Field(0.5, description="rate of naming the product in its own review")
    wording: Fraction = Field(0.2, description="rate of adding a copy with another comparative")
    terms: Fraction = Field(0.08, description="rate of replacing an aspect term")
    joins: Fraction = Field(0.1, description="rate of joining a text to the following ones")
    styles: Fraction = Field(0.2, description="rate of changing case, spacing or punctuation")
    generated: Fraction = Field(0.05, description="rate of adding a list, scores or a rival")


def generate_epochs(
    mixture: DatasetMixture, pool: Mapping[str, float], rates: MixtureAugmentationConfig, seed: int
) -> Iterator[list[AnnotatedText]]:
    """Yields epochs with `pool[name]` of each corpus, all of which is seen before any repeat."""
    random = Random(seed)
    cycles = {name: cycle(random.sample(part, len(part))) for name, part in mixture.items()}
    records = [record for part in mixture.values() for record in part]
    styles = StyleGenerator(records, random)
    augmenter = Augmenter(
        styles.names, records, random, name_rate=rates.names, wording_rate=rates.wording
    )

    def augment(record: AnnotatedText) -> Iterator[AnnotatedText]:
        tasks = [relation.task for relation in record.relations]
        if record.opinions is None and tasks.count(Task.COMPARISON) == 1:
            # A rewritten side can be any noun, so it teaches no entity tags.
            variants = augmenter.augment(record)
            yield from (v if v is record else replace(v, entities=None) for v in variants)
        elif record.aspects and styles.terms and random.random() < rates.terms:
            yield replace_aspect(record, random.choice(record.aspects), random.choice(styles.terms))
        elif record.has_all_entities and not record.entities:
            yield styles.name_product(record) if random.random() < rates.own_names else record
        else:
            yield styles.rename_entities(record) if random.random() < rates.names else record

    while True:
        epoch: list[AnnotatedText] = []
        for name, part in mixture.items():
            drawn = islice(cycles[name], round(pool[name] * len(part)))
            variants = (variant for record in drawn for variant in augment(record))
            epoch += _join_runs(variants, 1 if name in _JOINED_CORPORA else rates.joins, random)
        epoch = [styles.restyle(r) if random.random() < rates.styles else r for r in epoch]
        generated_count = round(rates.generated * len(epoch)) if styles.can_generate else 0
        yield epoch + [styles.generate() for _ in range(generated_count)]


def _join_runs(
    records: Iterable[AnnotatedText], rate: float, random: Random
) -> Iterator[AnnotatedText]:
    """Joins a fraction `rate` of the short texts with opinions or aspects to the following ones."""
    iterator = iter(records)
    for record in iterator:
        if record.opinions is None and record.aspects is None and rate < 1:
            yield record
        elif len(record.text) < 200 and random.random() < rate:
            count = random.randint(1, _MAX_JOINED_SENTENCES - 1)
            yield join_records([record, *islice(iterator, count)])
        else:
            yield record
