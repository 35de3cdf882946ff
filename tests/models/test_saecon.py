"""SAECON's objectives and the plan of its steps, on random sentences."""

import copy
import string
from dataclasses import replace
from functools import cached_property, partial

import jax
import numpy as np
import polars as pl
import pytest
from flax import nnx
from jax.interpreters.partial_eval import dce_jaxpr
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import saecon_jax
from saecon_jax.config.base import parse_config
from saecon_jax.datasets.labeled import read_labeled
from saecon_jax.encoder.params import split_params
from saecon_jax.encoder.transformer import Transformer
from saecon_jax.encoder.word_cache import WordCache
from saecon_jax.inference.runner import NetworkRunner
from saecon_jax.io.inputs import open_table
from saecon_jax.models.prior_correction import PRIOR_CORRECTION_FILE, PriorCorrection
from saecon_jax.models.saecon import COMPARISON, SENTIMENT, SaeconConfig, SaeconModel
from saecon_jax.optimization.losses import run_network
from saecon_jax.optimization.optimizers import build_step, init_train_state
from saecon_jax.optimization.plan import Collator
from saecon_jax.ragged import Ragged
from saecon_jax.schema import COMPARISON_LABELS, SENTIMENT_LABELS, Task
from tests.support import perturb_params

LETTERS = list(string.ascii_lowercase[1:])
FINE_TUNED = {"encoder.fine_tune": True}


def generate_rows(count, task, lengths=(7,), seed=0):
    """Returns sentences of letters, whose label follows from the first target."""
    random, rows = np.random.default_rng(seed), []
    classes = COMPARISON_LABELS if task is Task.COMPARISON else SENTIMENT_LABELS
    for _ in range(count):
        first, second, *others = random.permutation(LETTERS).tolist()
        words = random.choice(others, random.choice(lengths)).tolist()
        words[1], words[-1] = first, second
        targets = dict(zip(task.columns, (first, second), strict=False))
        rows.append({"text": " ".join(words), **targets, "label": classes[ord(first) % 3]})
    return pl.DataFrame(rows)


class Run:
    """A model, its planned epochs, and its compiled steps."""

    def __init__(self, model, comparisons, word_cache):
        table, task = open_table(comparisons, [Task.COMPARISON])
        data, _ = read_labeled(table, task, COMPARISON_LABELS, model.get_preprocessor(task))
        self.model, self.annotations = model, model.prepare_training(data, None)
        self.epochs = model.plan_epochs(self.annotations, task)
        self.objectives = model.build_objectives(task)
        self.definition, self.params = split_params(model.network)
        self._word_cache = None if model.encoder_config.is_trainable else word_cache
        self.steps = {k: build_step(self.definition, v) for k, v in self.objectives.items()}

    @cached_property
    def collate(self):
        return Collator(self.epochs, self._word_cache)

    def get_steps(self, objective):
        return [s for epoch in self.epochs for s in epoch.steps if s.objective == objective]

    def get_batch(self, objective):
        return self.collate(self.get_steps(objective)[0])

    def get_optimized_params(self, objective):
        optimizers = self.objectives[objective].optimizers.values()
        prefixes = tuple(prefix for optimizer in optimizers for prefix in optimizer.prefixes)
        return {name for name in self.params if name.startswith(prefixes)}

    def train(self, batches):
        """Yields the parameters and the losses after each pair of an objective and a batch."""
        state, frozen = init_train_state(self.params, self.objectives)
        for objective, batch in batches:
            state, losses = self.steps[objective](state, frozen, batch, jax.random.key(0), 1.0)
            yield jax.tree.map(np.array, frozen | state.params), losses


def get_layers(names):
    return {name.partition(".")[0] for name in names}


@pytest.fixture(scope="module")
def plan_run(tiny_settings, tmp_path_factory):
    """Plans a run. Unless `is_initialized`, its network has shapes only, which compiles nothing."""
    base = SaeconModel.create(parse_config(SaeconConfig, {}, tiny_settings), Task.COMPARISON, {})
    word_cache = WordCache(base.network.encoder)

    def plan(settings=None, comparisons=None, aspects=None, *, is_initialized=False, depth=1):
        path = tmp_path_factory.mktemp("aspects") / "aspects.csv"
        (generate_rows(32, Task.ASPECT, seed=1) if aspects is None else aspects).write_csv(path)
        settings = tiny_settings | {"sentiment.train": str(path)} | (settings or {})
        metadata = base.metadata.model_copy(deep=True)
        shape = metadata.encoder.shape = replace(metadata.encoder.shape, layers=depth)
        model = SaeconModel(parse_config(SaeconConfig, {}, settings), metadata, base.tokenizer)
        model.parser = base.parser
        if is_initialized:
            model.initialize_network(base.network.encoder)
        else:
            model.network = nnx.eval_shape(
                lambda: model.build_network(Transformer(shape, rngs=nnx.Rngs(0)), rngs=nnx.Rngs(0))
            )
        rows = generate_rows(32, Task.COMPARISON) if comparisons is None else comparisons
        return Run(model, rows, word_cache)

    return plan


@pytest.fixture(scope="module")
def fine_tuned_run(plan_run):
    # The contrast loss reads the sentiment head, which is idle in a comparison step.
    settings = {"sentiment.contrast_weight": 0.5, "analyzer.threshold": 1}
    return plan_run(FINE_TUNED | settings, is_initialized=True)


@pytest.fixture(scope="module")
def changed_params(fine_tuned_run):
    """The parameters that each of four alternating steps changes. The last two have momentum."""
    run, changed = fine_tuned_run, []
    before = run.params
    for after, _ in run.train((name, run.get_batch(name)) for name in [COMPARISON, SENTIMENT] * 2):
        changed.append({name for name in after if not np.array_equal(after[name], before[name])})
        before = after
    return changed


def test_step_changes_only_the_layers_of_its_objective(changed_params):
    comparison = {"encoder", "bilstm", "sgcn", "analyzer", "comparison_head"}
    sentiment = {"encoder", "analyzer", "sentiment_head", "domain_head"}
    assert list(map(get_layers, changed_params)) == [comparison, sentiment] * 2


def test_fine_tuning_changes_all_of_the_encoder_but_its_vocabulary(fine_tuned_run, changed_params):
    encoder = {name for name in fine_tuned_run.params if name.startswith("encoder.")}
    # Attention ignores the bias of its keys, whose gradient is zero or a rounding error.
    encoder.remove("encoder.layers.0.key.bias")
    for changed in changed_params:
        assert encoder - changed == {"encoder.token_embedding.embedding"}


def test_each_objective_compiles_once(fine_tuned_run, changed_params):
    assert [step._cache_size() for step in fine_tuned_run.steps.values()] == [1, 1]


def test_training_does_not_modify_the_examples(fine_tuned_run):
    run = fine_tuned_run
    before = copy.deepcopy(run.get_batch(COMPARISON))
    list(run.train([(COMPARISON, run.get_batch(COMPARISON))] * 2))
    jax.tree.map(np.testing.assert_array_equal, run.get_batch(COMPARISON), before)


def test_frozen_encoder_is_in_no_optimizer(plan_run):
    run = plan_run()
    optimized = run.get_optimized_params(COMPARISON) | run.get_optimized_params(SENTIMENT)
    assert optimized == {name for name in run.params if not name.startswith("encoder.")}


def test_pretrained_analyzer_trains_alone_and_is_then_frozen(plan_run):
    run = plan_run({"analyzer.pretrain_epochs": 2})
    plan = [({step.objective for step in epoch.steps}, epoch.is_scored) for epoch in run.epochs]
    assert plan == [({SENTIMENT}, False)] * 2 + [({COMPARISON}, True)] * 3
    assert get_layers(run.get_optimized_params(SENTIMENT)) == {"analyzer", "sentiment_head"}
    assert get_layers(run.get_optimized_params(COMPARISON)) == {"bilstm", "sgcn", "comparison_head"}


ABLATIONS = [
    ({"bilstm.enabled": False}, ("bilstm.",)),
    ({"sgcn.enabled": False}, ("sgcn.",)),
    ({"domain.enabled": False}, ("domain_head.",)),
    ({"analyzer.enabled": False}, ("analyzer.", "sentiment_head.", "domain_head.")),
    ({"sgcn.layers": 1}, ("sgcn.layers.1.",)),
    ({"sgcn.directed": False}, ("sgcn.layers.0.up.", "sgcn.layers.1.up.")),
    ({"head.entity_layer": False}, ("comparison_head.entity.",)),
]


@pytest.fixture(scope="module")
def all_params(plan_run):
    return set(plan_run().params)


@pytest.mark.parametrize(("settings", "prefixes"), ABLATIONS, ids=str)
def test_ablation_removes_its_parameters_and_trains_the_rest(
    plan_run, all_params, settings, prefixes
):
    run = plan_run(settings)
    removed = {name for name in all_params if name.startswith(prefixes)}
    assert removed
    assert set(run.params) == all_params - removed

    # The parameters that the loss reads are those that survive dead code elimination.
    batch, loss = run.get_batch(COMPARISON), run.objectives[COMPARISON].loss
    traced = jax.make_jaxpr(lambda p: loss(run.definition.merge(p), batch, jax.random.key(0))[0])
    is_read = dce_jaxpr(traced(run.params).jaxpr, [True])[1]
    read = {name for name, flag in zip(sorted(run.params), is_read, strict=True) if flag}
    assert read == run.get_optimized_params(COMPARISON)
    assert get_layers(set(run.params) - read) <= {"encoder", "sentiment_head", "domain_head"}


def test_network_with_several_ablations_learns(plan_run):
    settings = {"bilstm.enabled": False, "analyzer.enabled": False, "head.entity_layer": False}
    run = plan_run(settings | {"sgcn.layers": 1, "sgcn.directed": False}, is_initialized=True)
    (_, first), *_, (_, last) = run.train([(COMPARISON, run.get_batch(COMPARISON))] * 30)
    assert last["comparison"] < 0.8 * first["comparison"]


@pytest.mark.parametrize(("is_weighted", "class_weights"), [(True, [2, 4, 1]), (False, [1, 1, 1])])
def test_loss_weights_rows_by_class_and_ignores_padding(plan_run, is_weighted, class_weights):
    settings = {"bilstm.enabled": False, "sgcn.enabled": False, "analyzer.enabled": False}
    settings |= {"pooling.enabled": True, "imbalance.weighted_loss": is_weighted}
    run = plan_run(settings, generate_rows(13, Task.COMPARISON), is_initialized=True)
    batch, key = run.get_batch(COMPARISON), jax.random.key(0)

    @jax.jit
    def compute_loss_and_logits(network):
        loss, _ = run.objectives[COMPARISON].loss(network, batch, key)
        return loss, run_network(network, batch, Task.COMPARISON, key)[1].logits

    loss, logits = compute_loss_and_logits(perturb_params(run.model.network))
    labels = batch.label_probs[:13].argmax(axis=1)
    row_losses = -log_softmax(logits, axis=1)[np.arange(13), labels]
    assert len(logits) == 16
    assert loss == pytest.approx(np.average(row_losses, weights=np.take(class_weights, labels)))


def test_sentiment_step_has_both_domains(plan_run):
    run = plan_run(FINE_TUNED)
    for step in run.get_steps(SENTIMENT):
        batch = run.collate(step)
        is_aspect = batch.label_probs.any(axis=1)
        assert is_aspect.sum() == 16
        assert (batch.valid_mask & ~is_aspect).sum() == 16


def get_relation_ids(steps):
    parts = [step.examples.relations_by_text.take(step.layout.text_ids)["id"] for step in steps]
    return sorted(np.concatenate(parts))


def test_objectives_alternate_at_the_batch_ratio(plan_run):
    run = plan_run({"sentiment.batch_ratio": "2:3"}, generate_rows(60, Task.COMPARISON))
    for epoch in run.epochs:
        assert "".join(step.objective[0] for step in epoch.steps) == "ccsssccsss"
        comparison_steps = [step for step in epoch.steps if step.objective == COMPARISON]
        assert get_relation_ids(comparison_steps) == list(range(60))


def test_learning_rate_decays_every_three_epochs(plan_run):
    scales = [set(np.round(e.rate_scales, 6)) for e in plan_run({"training.epochs": 7}).epochs]
    assert scales == [{1}] * 3 + [{0.8}] * 3 + [{0.64}]


@pytest.fixture(scope="module")
def packed_run(plan_run):
    """Its epochs have different rows, since only a part of the `none` rows is in each."""
    settings = FINE_TUNED | {"training.packed": True, "lessons.none_limit": 0.2}
    comparisons = generate_rows(200, Task.COMPARISON, range(4, 60))
    return plan_run(settings, comparisons, generate_rows(90, Task.ASPECT, range(4, 60), seed=1))


@pytest.mark.parametrize("objective", [COMPARISON, SENTIMENT])
def test_packed_steps_have_one_shape(packed_run, objective):
    batches = map(packed_run.collate, packed_run.get_steps(objective))
    assert len({tuple(map(np.shape, jax.tree.leaves(batch))) for batch in batches}) == 1


def test_packed_epoch_has_each_of_its_rows_once(packed_run):
    for epoch in packed_run.epochs:
        steps = [step for step in epoch.steps if step.objective == COMPARISON]
        assert get_relation_ids(steps) == list(range(len(steps[0].examples)))


def test_packed_steps_have_little_padding(packed_run):
    batches = map(packed_run.collate, packed_run.get_steps(COMPARISON))
    assert np.median([np.mean(batch.inputs.tokens.segments > 0) for batch in batches]) > 0.85


def test_only_packed_sentiment_steps_have_unlabeled_entities(packed_run):
    for step in packed_run.epochs[0].steps:
        batch = packed_run.collate(step)
        has_entities = batch.valid_mask.sum() > batch.label_probs.any(axis=1).sum()
        assert has_entities == (step.objective == SENTIMENT)


def test_only_the_later_half_of_an_augmented_run_is_scored(plan_run):
    run = plan_run({"lessons.names": 0.5, "training.epochs": 5})
    assert [epoch.is_scored for epoch in run.epochs] == [False, False, True, True, True]


def test_lower_layers_learn_more_slowly_or_are_frozen(plan_run):
    run = plan_run(FINE_TUNED | {"encoder.layer_decay": 0.5, "encoder.frozen_share": 0.34}, depth=3)
    optimizer = run.objectives[COMPARISON].optimizers["encoder"]
    params = optimizer.select_params(dict.fromkeys(run.params, jax.numpy.zeros(1)))
    gradients = jax.tree.map(np.ones_like, params)
    updates, _ = optimizer.transform.update(gradients, optimizer.transform.init(params), params)
    rates = {name.split(".")[2]: -update.item() for name, update in updates.items()}
    assert rates == pytest.approx({"1": 2e-5, "2": 4e-5}, rel=1e-3)


@pytest.fixture(scope="module")
def score_comparisons(saecon_model):
    def score(rows, *, is_cached=False):
        model, (table, task) = saecon_model.model, open_table(rows, [Task.COMPARISON])
        data, _ = read_labeled(table, task, COMPARISON_LABELS, model.get_preprocessor(task))
        examples, word_cache = model.encode_examples(data.annotations, task), None
        if is_cached:
            word_cache = WordCache(model.network.encoder)
            word_cache.fill(examples.texts)
        return NetworkRunner(model.network, model.inference_dtype, word_cache)(examples, task)

    return score


def test_each_entity_has_its_own_sentiment(score_comparisons):
    logits = score_comparisons(generate_rows(8, Task.COMPARISON)).entity_logits
    assert np.abs(logits[:, 0] - logits[:, 1]).max(axis=1).min() > 1e-5


@pytest.mark.parametrize("is_cached", [False, True])
def test_padding_other_texts_and_the_word_cache_change_no_output(score_comparisons, is_cached):
    rows = generate_rows(30, Task.COMPARISON, (4, 6, 17, 41, 60))
    alone, batched = score_comparisons(rows[-1:]), score_comparisons(rows, is_cached=is_cached)
    np.testing.assert_allclose(batched.logits[-1:], alone.logits, atol=1e-5)
    np.testing.assert_allclose(batched.entity_logits[-1:], alone.entity_logits, atol=1e-5)


def measure_domain_accuracy(plan_run, alpha):
    """Returns the accuracy of a probe and of the domain head, on domains that a constant shifts."""
    settings = {"domain.alpha": alpha, "sentiment.learning_rate": 1e-3, "analyzer.width": 16}
    rows = generate_rows(320, Task.COMPARISON), generate_rows(320, Task.ASPECT, seed=1)
    run = plan_run(settings | {"training.epochs": 2}, *rows, is_initialized=True)
    batches = []
    for step in run.get_steps(SENTIMENT):
        batch, text_ids = run.collate(step), step.layout.text_ids
        is_aspect = np.repeat(text_ids < 320, step.examples.texts.words.lengths[text_ids])
        batch.inputs[np.flatnonzero(is_aspect)] += 1
        batches.append(batch)
    *_, (params, _) = run.train((SENTIMENT, batch) for batch in batches * 15)
    network = run.definition.merge(jax.device_put(params))
    score = jax.jit(partial(network.score, task=Task.ASPECT))
    vectors = np.vstack([score(b.inputs, b.spans).embeddings[b.valid_mask] for b in batches[:20]])
    domains = np.hstack([~b.label_probs.any(axis=1)[b.valid_mask] for b in batches[:20]])
    predicted = network.domain_head(jax.device_put(vectors)).argmax(axis=1)
    probe_accuracy = cross_val_score(LogisticRegression(max_iter=1000), vectors, domains).mean()
    return probe_accuracy, np.mean(predicted == domains)


def test_gradient_reversal_hides_the_domain_from_a_probe(plan_run):
    probe_accuracy, head_accuracy = measure_domain_accuracy(plan_run, alpha=0.0)
    assert head_accuracy > 0.85
    assert measure_domain_accuracy(plan_run, alpha=1.0)[0] < probe_accuracy - 0.1


@pytest.mark.parametrize(("none_count", "expected"), [(160, np.log(8) / 2), (10, 0)])
def test_prior_shift_is_a_fraction_of_the_log_odds_of_none(plan_run, none_count, expected):
    labels = pl.Series(np.repeat(COMPARISON_LABELS, [20, 20, none_count]))
    rows = generate_rows(len(labels), Task.COMPARISON).with_columns(label=labels)
    files = plan_run({"domain.backoff": 0.5}, rows).model.get_files()
    assert files[PRIOR_CORRECTION_FILE]["shift"].item() == pytest.approx(expected)


def test_prior_correction_shifts_only_out_of_domain_text():
    ids = np.random.default_rng(0).integers(20, size=(402, 8)) + 20 * (np.arange(402) % 2)[:, None]
    tokens = Ragged.from_lengths(np.full(402, 8), id=ids.ravel())
    correction = PriorCorrection.fit(tokens.take(np.arange(400)), np.arange(400) % 2 == 1, 40, 1.0)
    np.testing.assert_allclose(correction.compute_shifts(tokens)[400:], [0, 1], atol=0.05)


def test_stored_prior_correction_lowers_only_none(get_predictor):
    corrected = get_predictor("saecon")
    plain = saecon_jax.load(corrected.model.directory)
    plain.model.prior_corrections.clear()
    fields = ["The soup was cold and the staff were rude."], "soup", "staff"
    [before], [after] = plain.compare(*fields), corrected.compare(*fields)
    assert after["p_none"] < before["p_none"]
    odds = before["p_better"] / before["p_worse"]
    assert after["p_better"] / after["p_worse"] == pytest.approx(odds, rel=1e-5)
