"""Masked-language post-training, and the checkpoint that it writes."""

import jax
import numpy as np
import pytest
from flax import nnx

import saecon_jax
from saecon_jax import ErrorCode, InputError
from saecon_jax.encoder.language_model import HEAD_PARAMS, MaskedLanguageModel
from saecon_jax.encoder.params import restore_params, split_params
from saecon_jax.encoder.pretrained import load_extras, load_pretrained
from saecon_jax.models.storage import load_metadata
from saecon_jax.optimization.masking import Masking, mask_tokens
from saecon_jax.runtime.cache import hash_file
from saecon_jax.text.batching import Tokens
from tests.reviews import reviews
from tests.training.runs import interrupt_at_checkpoint

TEXTS = [*reviews(30)["text"], "", "The lid is strong. " * 80]
SETTINGS = {"epochs": 5, "max_steps": 30, "head_steps": 10, "step_tokens": 128}
SETTINGS |= {"learning_rate": 1e-2, "head_learning_rate": 3e-2, "precision": "float32"}


@pytest.fixture(scope="module")
def post_train(tiny_encoder):
    def run(out, texts=TEXTS, encoder=tiny_encoder, **arguments):
        return saecon_jax.post_train(
            texts, out=out, encoder=encoder, settings=SETTINGS, **arguments
        )

    return run


@pytest.fixture(scope="module")
def post_trained(post_train, tmp_path_factory):
    return post_train(tmp_path_factory.mktemp("post-trained"))


def test_masking_selects_content_tokens_in_the_standard_proportions():
    ids = np.tile([2, *range(10, 50), 3, *[0] * 8], (500, 1)).astype(np.int32)
    tokens, masking = Tokens(ids, ids, np.sign(ids)), Masking(0.15, 4, (2, 3), 10_000)
    corrupted, indices, valid_mask = jax.device_get(
        jax.jit(mask_tokens, static_argnums=1)(tokens, masking, jax.random.key(0))
    )
    selected = indices[valid_mask]
    before, after = ids.ravel(), corrupted.ids.ravel()
    assert len(set(selected)) == pytest.approx(0.15 * 40 * 500, abs=1)
    assert before[selected].min() == 10
    assert np.mean(after[selected] == 4) == pytest.approx(0.8, abs=0.03)
    assert np.mean(after[selected] == before[selected]) == pytest.approx(0.1, abs=0.03)
    np.testing.assert_array_equal(np.delete(after, selected), np.delete(before, selected))


def test_post_training_lowers_the_dev_loss(post_trained):
    selected = load_metadata(post_trained).selected
    assert selected["steps"] == 30
    assert selected["dev"]["loss"] < selected["dev"]["initial_loss"] - 0.5


def test_output_is_an_encoder_whose_layers_changed(post_trained, tiny_encoder):
    before, after = (
        split_params(load_pretrained(str(d))[0])[1] for d in (tiny_encoder, post_trained)
    )
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {name for name in before if name.startswith("layers.")}
    assert load_extras(str(post_trained)).keys() == {*HEAD_PARAMS, "second_segment"}


def test_output_is_rejected_as_a_model(post_trained):
    with pytest.raises(InputError, match="post-trained encoder"):
        saecon_jax.load(post_trained)


def test_finished_run_is_not_overwritten(post_train, post_trained):
    with pytest.raises(InputError) as error:
        post_train(post_trained)
    assert error.value.code is ErrorCode.OUTPUT_EXISTS


def test_resuming_with_other_reviews_is_rejected(post_train, post_trained):
    with pytest.raises(InputError) as error:
        post_train(post_trained, ["The menu is odd.", *TEXTS[1:]], resume=True)
    assert error.value.code is ErrorCode.RUN_MISMATCH


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("text\nGood.\nGood. \n", [], "2 or more distinct reviews"),
        ("review,stars\nGood.,5\n", [], "--text-column"),
        ("text\nGood.\nBad.\n", ["--max-steps", "0"], "max_steps is '0'"),
    ],
)
def test_invalid_input_is_a_one_line_error(run_cli, tmp_path, content, flags, expected):
    (file := tmp_path / "reviews.csv").write_text(content)
    status, _, stderr = run_cli("post-train", file, "--out", tmp_path / "out", *flags)
    assert status == 1
    assert expected in stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.large
def test_resumed_run_equals_an_uninterrupted_one(post_train, post_trained, tmp_path):
    with interrupt_at_checkpoint(2):
        post_train(tmp_path)
    post_train(tmp_path, resume=True)
    assert hash_file(tmp_path / "model.safetensors") == hash_file(
        post_trained / "model.safetensors"
    )


@pytest.mark.large
def test_second_run_starts_from_the_saved_head_and_layers(post_train, post_trained, tmp_path):
    second = load_metadata(post_train(tmp_path, encoder=post_trained)).selected["dev"]
    expected = load_metadata(post_trained).selected["dev"]["loss"]
    assert second["initial_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.large
@pytest.mark.parametrize("architecture", ["Bert", "Roberta"])
def test_transformers_computes_the_same_logits(post_train, post_trained, tmp_path, architecture):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    source, model_class = tmp_path / "source", getattr(transformers, f"{architecture}ForMaskedLM")
    tokenizer = transformers.AutoTokenizer.from_pretrained(post_trained)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = model_class.config_class(vocab_size=len(tokenizer), num_hidden_layers=2, **sizes)
    config.pad_token_id = tokenizer.pad_token_id
    model_class(config).save_pretrained(source)
    tokenizer.save_pretrained(source)
    directory = str(post_train(tmp_path / "out", encoder=source))

    reference, loading = model_class.from_pretrained(directory, output_loading_info=True)
    ids = np.array([tokenizer("The lid is [MASK].")["input_ids"]])
    with torch.no_grad():
        expected = reference.eval()(torch.tensor(ids)).logits[0].numpy()
    network = MaskedLanguageModel(load_pretrained(directory)[0], rngs=nnx.Rngs(0))
    head = {name: load_extras(directory)[name] for name in HEAD_PARAMS}
    network, indices = restore_params(network, split_params(network)[1] | head), np.arange(ids.size)
    assert not loading["missing_keys"]
    actual = network(Tokens(ids, indices[None], np.ones_like(ids)), indices)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
