"""Building a built-in model, on the tiny encoder and a few synthetic examples."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import saecon_jax
from saecon_jax import ErrorCode, InputError, Predictor
from saecon_jax.datasets.opinions import parse_example
from saecon_jax.datasets.records import AnnotatedText
from saecon_jax.inference.pipeline import Pipeline
from saecon_jax.models.joint import JointModel
from saecon_jax.models.storage import load_metadata
from saecon_jax.training.distillation import add_teacher_labels
from tests.support import SAMPLES


@pytest.fixture(scope="module")
def student(build_tiny, teacher):
    return build_tiny({"teacher": str(teacher), "pool.made-up": 0.3})


def test_teacher_labels_what_a_corpus_lacks_and_shares_the_given_labels(teacher):
    pipeline = Pipeline.load(teacher)
    examples = pipeline.model.encode_records(
        [parse_example("The [lid]- leaks."), AnnotatedText("Hm")]
    )
    labeled = add_teacher_labels(pipeline, examples, weight=0.25)
    given, predicted = (
        examples.texts.words["tags"],
        pipeline.extract(examples.texts.texts).tag_probs,
    )
    expected = np.where(
        given.any(axis=2, keepdims=True), 0.75 * given + 0.25 * predicted, predicted
    )
    np.testing.assert_allclose(labeled.texts.words["tags"], expected, atol=1e-6)
    assert not given[:, 1].any()
    assert 0.75 < labeled.annotations.label_probs[0, 0] < 1


def test_student_predicts(student):
    assert saecon_jax.load(student).sentiment(["The lid is good."], "lid")[0]["status"] == "ok"


def test_other_base_checkpoint_is_rejected(student, base_encoder, tmp_path):
    path = shutil.copytree(student, tmp_path / "copy") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"base_sha256": "0"}))
    with pytest.raises(InputError) as error:
        saecon_jax.load(path.parent)
    assert error.value.code is ErrorCode.INVALID_MODEL
    assert error.value.location == str(base_encoder / "model.safetensors")


def test_adapters_are_stored_without_their_kernels(teacher):
    stored = load_file(teacher / "weights.safetensors")
    assert [name for name in stored if name.startswith("encoder") and name.endswith("kernel")] == []
    assert stored["encoder.layers.0.query.up"].any()


def test_merging_adapters_changes_no_prediction(teacher, monkeypatch):
    monkeypatch.setattr(JointModel, "inference_dtype", np.dtype("float32"))
    unmerged = JointModel.load(teacher, load_metadata(teacher), keep_adapters=True)
    actual, expected = (
        predictor.predict(SAMPLES / "aspects.csv")["p_positive"]
        for predictor in (saecon_jax.load(teacher), Predictor(Pipeline(unmerged)))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_fine_tuning_raises_accuracy_and_gives_a_self_contained_directory(teacher, tmp_path):
    settings = {"start": str(teacher), "training.epochs": 12, "rehearsal": 0.1}
    settings |= {"training.learning_rate": 0.01, "training.head_learning_rate": 0.01}
    rows = SAMPLES / "comparisons.csv"
    tuned = saecon_jax.train(model="accurate", train=rows, out=tmp_path, settings=settings)
    initial_accuracy = saecon_jax.load(teacher).evaluate(rows)["accuracy"]
    assert tuned.evaluate(rows)["accuracy"] > initial_accuracy + 0.2
    assert tuned.model.metadata.base_sha256 is None
    assert (tmp_path / "tokenizer.json").is_file()


def test_build_continues_from_its_start_and_is_averaged_with_it(build_tiny, student):
    settings = {"start": str(student), "seed": 1, "training.head_learning_rate": 0.002}
    paths = student, *(build_tiny(settings | {"start_weight": weight}) for weight in (0, 0.5))
    start, final, mean = (load_file(p / "weights.safetensors")["pooling.kernel"] for p in paths)
    assert 0.003 < np.abs(final - start).max() < 0.05
    np.testing.assert_allclose(mean, (start + final) / 2, atol=5e-4)
