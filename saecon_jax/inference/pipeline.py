"""The one inference pipeline: preprocess, batch, forward and postprocess."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from saecon_jax.annotations import Annotations
from saecon_jax.corrections.corrector import mix_log_probs
from saecon_jax.corrections.rows import ScoredRows
from saecon_jax.datasets.classes import select_classes
from saecon_jax.encoder.network import Outputs
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.inference.postprocessing import Predictions, apply_temperature, build_result_columns
from saecon_jax.inference.runner import EncodedBatch, NetworkRunner
from saecon_jax.models.base import Model
from saecon_jax.models.registry import load_model
from saecon_jax.models.storage import ModelMetadata
from saecon_jax.ragged import Indices
from saecon_jax.schema import BUILT_IN_MODELS, EXAMPLE_SCHEMA, Task
from saecon_jax.text.batching import get_word_indices
from saecon_jax.text.preprocessing import EncodedExamples
from saecon_jax.text.tagging import TagProbs
from saecon_jax.text.tokenization import TokenizedTexts

_CATCH_ALL_LABELS = {Task.COMPARISON: "none", Task.ASPECT: "neutral"}
_EXCLUDED_LOG_PROB = -100.0
_WARM_UP_WORD_COUNTS = (0, 150, 400)


class Extraction(NamedTuple):
    """The tagger's spans in some texts, and the encoder's states for classifying relations."""

    spans: pl.DataFrame
    """`text_id`, `start`, `end` and `role`."""
    texts: TokenizedTexts
    tag_probs: TagProbs
    batches: list[EncodedBatch]


class DistinctExamples(NamedTuple):
    """The distinct relations of some annotations, with pairs in canonical order."""

    examples: EncodedExamples
    indices: Indices
    """The index in `examples` of each original relation."""
    is_swapped: Bool[np.ndarray, " relations"]


class RowPredictions(NamedTuple):
    """The predictions for input rows. All but `statuses` cover the usable rows only."""

    statuses: pl.Series
    row_ids: Indices
    mention_counts: Indices
    predictions: Predictions


class Pipeline:
    """Runs any model on a table of examples, or on annotations.

    Args:
        model: The model.
        classes: The sentiment classes to choose among, if not all.
        runner: Runs the network. By default, `model.network` at its inference dtype.

    Raises:
        InputError: `classes` is not a subset of two or more of the model's sentiment classes.
    """

    def __init__(
        self,
        model: Model,
        classes: Sequence[str] | None = None,
        runner: NetworkRunner | None = None,
    ) -> None:
        self.model, self.tasks = model, model.get_prediction_tasks()
        if classes is not None and set(self.tasks) == {Task.COMPARISON}:
            message = "the model predicts no sentiment classes; omit `classes`"
            raise InputError(message, ErrorCode.UNSUPPORTED_TASK, "classes", model.directory)
        self.sentiment_classes = select_classes(model.get_classes(Task.ASPECT), classes)
        self.runner = runner or NetworkRunner(model.network, model.inference_dtype)
        self._source: str | PathLike[str] | None = model.directory

    @classmethod
    def load(cls, path: str | PathLike[str], classes: Sequence[str] | None = None) -> "Pipeline":
        """Loads a built-in model by name, or a model directory."""
        pipeline = cls(load_model(path), classes)
        if path in BUILT_IN_MODELS:  # Its directory may differ on another machine.
            pipeline._source = path
        return pipeline

    def get_loader(self) -> Callable[[], "Pipeline"]:
        """Returns a small function that loads this pipeline again, on a cluster's worker."""
        assert self._source is not None
        classes = None if set(self.tasks) == {Task.COMPARISON} else self.sentiment_classes
        return partial(_reload_pipeline, self._source, classes, self.model.metadata)

    def get_classes(self, task: Task) -> Sequence[str]:
        """Returns the classes of `task`, in the order of the probability columns."""
        return self.model.get_classes(task) if task is Task.COMPARISON else self.sentiment_classes

    def predict(self, examples: pl.DataFrame, task: Task) -> pl.DataFrame:
        """Returns the result columns for each row of `examples`, which has `EXAMPLE_SCHEMA`."""
        statuses, row_ids, mention_counts, predictions = self.run(examples, task)
        results = build_result_columns(
            predictions, task, self.get_classes(task), mention_counts, examples[row_ids]
        )
        if len(row_ids) == len(examples):
            return results
        indices = pl.repeat(None, len(examples), dtype=pl.Int64, eager=True)
        indices = indices.scatter(row_ids, np.arange(len(row_ids)))
        return pl.DataFrame([column.gather(indices) for column in results]).with_columns(
            status=statuses
        )

    def run(self, examples: pl.DataFrame, task: Task, *, correct: bool = True) -> RowPredictions:
        """Returns the predictions for `examples` as arrays. `correct` applies any corrector."""
        annotations, statuses = self.model.get_preprocessor(task).prepare(examples, task)
        mention_counts = annotations.get_mentions().lengths.reshape(-1, 2).sum(axis=1)
        row_ids = annotations.relations["row_id"].to_numpy()
        predictions = self.classify(annotations, task)
        if correct and task in self.model.correctors:
            predictions, _ = self.correct(predictions, examples[row_ids], task)
        return RowPredictions(statuses, row_ids, mention_counts, predictions)

    def correct(
        self, predictions: Predictions, examples: pl.DataFrame, task: Task
    ) -> tuple[Predictions, Bool[np.ndarray, " rows"]]:
        """Applies the model's corrector of `task`, if it has one, to the predictions of `examples`.

        Returns:
            The predictions, and which of the aspects are corrected to `none`.
        """
        corrector, all_classes = self.model.correctors.get(task), self.model.get_classes(task)
        if corrector is None or not len(examples):
            return predictions, np.zeros(len(examples), bool)
        columns = list(map(all_classes.index, self.get_classes(task)))
        log_probs = np.full((len(examples), len(all_classes)), _EXCLUDED_LOG_PROB)
        log_probs[:, columns] = predictions.log_probs
        probs = corrector.apply(
            ScoredRows.from_examples(examples, task, log_probs, predictions.embeddings)
        )
        corrected = mix_log_probs(probs[:, columns], predictions.log_probs)
        return predictions._replace(log_probs=corrected), probs.argmax(axis=1) == len(all_classes)

    def extract(self, texts: pl.Series, *, cache: bool = False) -> Extraction:
        """Tags normalized `texts` that fit the encoder. It requires `Feature.EXTRACTION`."""
        tokenized = self.model.get_preprocessor(Task.ASPECT).tokenize(texts, cache=cache)
        batches = list(self.runner.encode(tokenized))
        tag_probs = np.zeros(
            (tokenized.words.offsets[-1], len(self.model.tagged_roles), 3), np.float32
        )
        for layout, _, batch_probs in batches:
            indices = get_word_indices(tokenized, layout)
            tag_probs[indices] = np.asarray(batch_probs)[: len(indices)]
        return Extraction(
            self.model.decode_spans(tokenized, tag_probs), tokenized, tag_probs, batches
        )

    def classify(
        self,
        annotations: Annotations,
        task: Task,
        extraction: Extraction | None = None,
        *,
        correct_prior: bool = True,
    ) -> Predictions:
        """Predicts each relation of prepared `annotations`.

        Args:
            annotations: Normalized texts that fit the encoder, with relations of one task.
            task: That task.
            extraction: The result of `extract` on the same texts, which saves encoding them.
            correct_prior: Whether to apply the model's prior correction, if it has one.
        """
        if not len(annotations):
            return Predictions(np.zeros((0, len(self.get_classes(task)))))
        distinct = self.preprocess(annotations, task, extraction)
        outputs = self.forward(distinct.examples, task, extraction)
        return self.postprocess(outputs, distinct, task, correct_prior=correct_prior)

    def preprocess(
        self,
        annotations: Annotations,
        task: Task,
        extraction: Extraction | None = None,
        *,
        cache: bool = False,
    ) -> DistinctExamples:
        """Encodes each distinct relation once, so that (A, B) and (B, A) mirror exactly."""
        ordered, is_swapped = annotations.canonicalize_pair_order()
        distinct, indices = ordered.deduplicate()
        if extraction is None:
            examples = self.model.encode_examples(distinct, task, cache=cache)
        else:
            examples = EncodedExamples.from_annotations(distinct, extraction.texts)
        return DistinctExamples(examples, indices, is_swapped)

    def forward(
        self, examples: EncodedExamples, task: Task, extraction: Extraction | None = None
    ) -> Outputs:
        """Returns the uncalibrated outputs of each relation."""
        if extraction is None:
            return self.model.compute_outputs(examples, task, self.runner)
        return self.runner.score(examples, task, extraction.batches)

    def postprocess(
        self,
        outputs: Outputs,
        distinct: DistinctExamples,
        task: Task,
        *,
        correct_prior: bool = True,
        calibrate: bool = True,
    ) -> Predictions:
        """Corrects and calibrates `outputs`, and returns them for the original relations."""
        logits, all_classes = np.array(outputs.logits, np.float64), self.model.get_classes(task)
        if correct_prior and (correction := self.model.prior_corrections.get(task)):
            shifts = correction.compute_shifts(distinct.examples.texts.tokens)
            logits[:, all_classes.index(_CATCH_ALL_LABELS[task])] -= shifts[
                distinct.examples.text_ids
            ]
        predictions = Predictions(
            self.compute_log_probs(logits, task, calibrate=calibrate),
            None if outputs.entity_logits is None else np.argmax(outputs.entity_logits, axis=2),
            None if outputs.embeddings is None else np.asarray(outputs.embeddings),
        )
        return predictions.take(distinct.indices).swap_entities(distinct.is_swapped)

    def compute_log_probs(
        self,
        logits: Float[np.ndarray, "relations all_classes"],
        task: Task,
        *,
        calibrate: bool = True,
    ) -> Float[np.ndarray, "relations classes"]:
        """Normalizes the model's `logits` over the classes that this pipeline chooses among."""
        columns = list(map(self.model.get_classes(task).index, self.get_classes(task)))
        temperature = self.model.get_temperature(task) if calibrate else 1.0
        return apply_temperature(logits[:, columns], temperature)

    def warm_up(self, task: Task) -> None:
        """Compiles the network for a single row of every length."""
        for word_count in _WARM_UP_WORD_COUNTS:
            self.predict(build_warm_up_example(task, word_count), task)


def build_warm_up_example(task: Task, word_count: int = 0) -> pl.DataFrame:
    """Returns one valid row of `task` in `EXAMPLE_SCHEMA`, with `word_count` extra words."""
    name_b = "y" if task is Task.COMPARISON else None
    row = {"text": "x y" + " so" * word_count, "name_a": "x", "name_b": name_b, "category": "z"}
    return pl.from_dicts([row], EXAMPLE_SCHEMA)


def _reload_pipeline(
    source: str | PathLike[str], classes: Sequence[str] | None, expected: ModelMetadata
) -> Pipeline:
    pipeline = Pipeline.load(source, classes)
    actual = dict(pipeline.model.metadata)
    if differing := [name for name, value in expected if actual[name] != value]:
        message = (
            f"model.json on the worker differs from the driver's in {', '.join(differing)}; copy "
            "the same model directory to every node"
        )
        raise InputError(message, ErrorCode.CLUSTER_FAILED, "model", source)
    return pipeline
