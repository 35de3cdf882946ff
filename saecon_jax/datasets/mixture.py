"""The corpora of the built-in models as records, without any text of an evaluation file."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from saecon_jax.datasets import reviews
from saecon_jax.datasets.catalog import (
    REVIEW_FILES,
    download_corpus_file,
    get_dataset,
    get_sentence_keys,
    load_corpus_table,
    load_test_sentence_keys,
)
from saecon_jax.datasets.labeled import apply_soft_labels
from saecon_jax.datasets.markup import read_synthetic_lines
from saecon_jax.datasets.opinions import (
    add_comparisons,
    build_opinion_record,
    build_unlinked_aspects,
    derive_mining_labels,
    infer_entity_type,
    parse_example,
)
from saecon_jax.datasets.pixie import read_masked_rows
from saecon_jax.datasets.records import ONE_HOT, AnnotatedText, Relation, build_records
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.inputs import read_examples, read_labels
from saecon_jax.io.semeval import read_sentences_with_terms
from saecon_jax.schema import COMPARISON_LABELS, SENTIMENT_LABELS, Span, Task
from saecon_jax.text.matching import locate_mentions

DatasetMixture = dict[str, list[AnnotatedText]]

_RIVAL_CUE = re.compile(
    r"\b(than|compar\w+|unlike|vs|versus|over|instead|switch\w*|prefer\w*|better|worse|beats?|"
    r"as \w+ as|others?|previous\w*|old\w*|last|first|original|replac\w+|used to|pcs?|macs?)\b",
    re.IGNORECASE,
)
"""A corpus that marks no rivals is assumed to have none in a text without one of these words."""
_EVALUATION_FILES = r"dmaste/(book|grocery|pet|toy)/|(dmaste|aste)/.*test|coqe/(dev|test)"
_MIN_SENTENCE_KEY_LENGTH = 30


def load_mixture(
    names: Iterable[str], dev_fraction: float
) -> tuple[DatasetMixture, DatasetMixture]:
    """Loads the training and dev records of the named corpora.

    A text belongs to the first corpus that has it. Its hash assigns it to train or dev, so all
    models share one dev set.

    Raises:
        InputError: A name is not in `CORPORA`, or a corpus cannot be obtained.
    """
    excluded, train, dev = load_evaluation_keys(), DatasetMixture(), DatasetMixture()
    for name in names:
        if name not in CORPORA:
            message = f"unknown corpus pool.{name}; use {', '.join(CORPORA)}"
            raise InputError(message, ErrorCode.INVALID_CONFIG, f"pool.{name}")
        records = list(CORPORA[name]())
        keys = get_sentence_keys([record.text for record in records])
        train[name], dev[name] = [], []
        for record, key in zip(records, keys, strict=True):
            if key not in excluded:
                is_dev = zlib.crc32(key.encode()) < dev_fraction * 2**32
                (dev if is_dev else train)[name].append(record)
        excluded.update(keys)
    return train, dev


def load_evaluation_keys() -> set[str]:
    """Returns the key of every evaluation text, and of each long sentence in one."""
    texts = [text for name in _list_files(_EVALUATION_FILES) for text in reviews.read_texts(name)]
    return load_test_sentence_keys().union(*list_text_keys(texts))


def list_text_keys(texts: Sequence[str]) -> list[list[str]]:
    """Returns, for each text, its own key and those of its long sentences."""
    sentences = [re.split(r"[.!?] ", text) for text in texts]
    keys = iter(get_sentence_keys([sentence for parts in sentences for sentence in parts]))
    return [
        [text_key, *(k for k in islice(keys, len(parts)) if len(k) >= _MIN_SENTENCE_KEY_LENGTH)]
        for text_key, parts in zip(get_sentence_keys(texts), sentences, strict=True)
    ]


def _list_files(pattern: str) -> list[str]:
    return [name for name in REVIEW_FILES if re.match(pattern, name)]


def _convert_opinions(review: reviews.Review, *, has_spans: bool = True) -> AnnotatedText:
    subject = None if _RIVAL_CUE.search(review.text) else "product"
    opinions = [o._replace(subject=subject) for o in review.opinions if o.aspect or o.phrase]
    record = build_opinion_record(review.text, opinions, has_spans=has_spans)
    if not all(opinion.phrase for opinion in review.opinions):
        record = replace(record, opinions=None)  # An opinion whose words are not annotated.
    return record if subject is None else replace(record, entities=())


def _load_dmaste() -> Iterator[AnnotatedText]:
    for name in _list_files("dmaste/(beauty|electronics|fashion|home)/(train|dev)"):
        yield from map(_convert_opinions, reviews.read_triplets(name))


def _load_aste() -> Iterator[AnnotatedText]:
    """Merges each sentence with its copy in SemEval-2014, which has its spacing and all aspects."""
    records = [r for name in ("restaurants14", "laptops14") for r in _load_semeval(name, True)]
    by_text = {record.text: record for record in records}
    originals = {reviews.remove_whitespace(text): text for text in by_text}
    for name in _list_files("aste/.*/(train|dev)"):
        for record in map(_convert_opinions, reviews.read_triplets(name, originals)):
            if semeval := by_text.get(record.text):
                relations = {**record.relations, **semeval.relations}
                aspects = tuple(sorted({*(record.aspects or ()), *(semeval.aspects or ())}))
                record = replace(record, relations=relations, aspects=aspects)
            yield record


def _load_memd(domains: str, *, has_spans: bool) -> Iterator[AnnotatedText]:
    for name in _list_files(f"memd/({domains})/"):
        for review in reviews.read_quadruples(name):
            yield _convert_opinions(review, has_spans=has_spans)


def _load_coqe() -> Iterator[AnnotatedText]:
    """COQE's unstated side need not be the product, and its entities include attributes."""
    for text, _, comparisons, _ in reviews.read_quintuples("coqe/train.txt"):
        if not comparisons:
            yield AnnotatedText(text, entities=(), predicates=())
            continue
        pairs = [
            c for c in comparisons if c.side_a and c.side_b and not c.side_a.overlaps(c.side_b)
        ]
        sides = {side for comparison in pairs for side in comparison[:2] if side}
        types = {side: infer_entity_type(text[slice(*side)]) for side in sides}
        if pairs:
            yield add_comparisons(AnnotatedText(text), pairs, types)


def _convert_model_labels(review: reviews.Review, *, has_spans: bool = True) -> AnnotatedText:
    """Without `has_spans`, the opinions give sentiments and subjects, but no tags or links."""
    text, opinions, comparisons, types = review
    record = build_opinion_record(text, opinions, has_spans=has_spans)
    record = add_comparisons(record, comparisons, types or {})
    aspects = {o.aspect for o in opinions if o.aspect} | {c.aspect for c in comparisons if c.aspect}
    predicates = sorted({c.predicate for c in comparisons if c.predicate})
    return replace(
        record,
        relations={**build_unlinked_aspects(aspects, predicates), **record.relations},
        aspects=tuple(sorted(aspects)) if has_spans else None,
        entities=tuple(sorted(types or ())),
        has_all_entities=True,
        predicates=tuple(predicates),
    )


def _load_model_labeled(
    source: str, subdirectory: str = "", *, has_spans: bool = True
) -> Iterator[AnnotatedText]:
    for name in _list_files(f"unlabelled/{source}"):
        file_name = f"{'-'.join(name[:-4].split('/')[1:])}.jsonl"
        path = reviews.MODEL_LABEL_DIRECTORY / subdirectory / file_name
        for review in reviews.read_model_labels(path, reviews.read_unlabeled(name)):
            yield _convert_model_labels(review, has_spans=has_spans)


def _load_made_up() -> Iterator[AnnotatedText]:
    labeled = reviews.read_model_labels(reviews.MODEL_LABEL_DIRECTORY / "made-up.jsonl")
    return map(_convert_model_labels, labeled)


def _load_unlabeled() -> Iterator[AnnotatedText]:
    for name in _list_files("unlabelled/"):
        yield from map(AnnotatedText, filter(None, reviews.read_unlabeled(name)))


def _load_semeval(name: str, has_all_aspects: bool) -> Iterator[AnnotatedText]:
    """Only the 2014 files annotate every aspect by the convention that the tagger learns."""
    for text, terms in read_sentences_with_terms(download_corpus_file(get_dataset(name).train)):
        labels: dict[Span, set[str]] = {}
        for start, end, label in terms:
            labels.setdefault(Span(start, end), set()).add(label)
        relations = {
            Relation(Task.ASPECT, (span,)): ONE_HOT[SENTIMENT_LABELS.index(min(given))]
            for span, given in labels.items()
            if len(given) == 1 and given <= {*SENTIMENT_LABELS} and text[slice(*span)].strip()
        }
        aspects = tuple(sorted(labels)) if has_all_aspects else None
        yield AnnotatedText(text, relations, aspects, None if _RIVAL_CUE.search(text) else ())


def _load_table(name: str, task: Task, classes: Sequence[str]) -> list[AnnotatedText]:
    table = load_corpus_table(name, "train")
    label_probs = apply_soft_labels(ONE_HOT[read_labels(table, classes)], table, weight=1.0)
    annotations, _ = locate_mentions(read_examples(table, task), task)
    annotations = annotations.with_label_probs(label_probs[annotations.relations["row_id"]])
    return build_records(annotations.canonicalize_pair_order()[0].separate_relations())


def _load_compsent(*, has_preference: bool) -> Iterator[AnnotatedText]:
    """CompSent-19 compares any two things, such as materials, so it teaches no entity tags."""
    for record in _load_table("compsent19", Task.COMPARISON, COMPARISON_LABELS):
        [probs] = record.relations.values()
        if has_preference == (COMPARISON_LABELS[probs.argmax()] != "none"):
            yield record


def _load_pixie(*, is_one_sided: bool) -> Iterator[AnnotatedText]:
    """Half of Pixie's rows do not mention the reviewed app, but still express a preference."""
    for row in read_masked_rows(download_corpus_file(get_dataset("pixie").train)):
        mentions = row.find_mentions(any_spacing=True) or [(), ()]
        own, other = (tuple(s for s in spans if _is_whole_words(row.text, s)) for spans in mentions)
        if other and is_one_sided == (not own):
            probs = ONE_HOT[COMPARISON_LABELS.index(row.label)]
            relations = {Relation(Task.COMPARISON, own, other): probs}
            yield derive_mining_labels(AnnotatedText(row.text, relations, entities=own + other))


def _is_whole_words(text: str, span: Span) -> bool:
    """Some of Pixie's masks cover part of a word, or a stray space."""
    inside, around = text[slice(*span)], text[span.start - 1 : span.start] + text[span.end :][:1]
    return inside == inside.strip() and not any(map(str.isalnum, around))


def _load_synthetic(pattern: str) -> Iterator[AnnotatedText]:
    return map(parse_example, read_synthetic_lines(pattern))


CORPORA: dict[str, Callable[[], Iterable[AnnotatedText]]] = {
    "dmaste": _load_dmaste,
    "model-labeled": partial(_load_model_labeled, ""),
    # DMASTE annotates the same domains, and its spans follow another convention.
    "model-labeled-sentiments": partial(_load_model_labeled, "amazon", has_spans=False),
    "model-labeled-apps": partial(_load_model_labeled, "apps"),
    "model-labeled-comparisons": partial(_load_model_labeled, "", "comparisons", has_spans=False),
    "made-up": _load_made_up,
    "aste": _load_aste,
    "restaurants14": partial(_load_semeval, "restaurants14", True),
    "laptops14": partial(_load_semeval, "laptops14", True),
    "restaurants16": partial(_load_semeval, "restaurants16", False),
    "mams": partial(_load_semeval, "mams", False),
    "memd": partial(_load_memd, "hotel|restaurant|laptop", has_spans=True),
    # These two domains are also DMASTE's, whose phrases are longer.
    "memd-sentiments": partial(_load_memd, "books|clothing", has_spans=False),
    "twitter": partial(_load_table, "twitter", Task.ASPECT, SENTIMENT_LABELS),
    "compsent19": partial(_load_compsent, has_preference=True),
    "compsent19-none": partial(_load_compsent, has_preference=False),
    "coqe": _load_coqe,
    "pixie": partial(_load_pixie, is_one_sided=False),
    "pixie-implied": partial(_load_pixie, is_one_sided=True),
    "examples": partial(_load_synthetic, "*.txt"),
    "harder-examples": partial(_load_synthetic, "harder/*.txt"),
    "longer-examples": partial(_load_synthetic, "longer/*.txt"),
    "unlabeled": _load_unlabeled,
}
