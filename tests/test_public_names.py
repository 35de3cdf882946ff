"""The names that the user docs show are stable across releases."""

import inspect
from pkgutil import resolve_name

import pytest

_MEMBERS = {
    "saecon_jax": "Cluster Findings InputError Mined Predictor label_aspects load load_dataset "
    "mine_to_folder post_train report train",
    "saecon_jax:Predictor": "compare evaluate mine predict predict_to_file sentiment",
    "saecon_jax:Mined": "aspects comparisons documents ranking report save themes competitors",
    "saecon_jax.encoder.transformer": "Transformer",
    "saecon_jax.encoder.pretrained": "load_pretrained",
    "saecon_jax.comparison.bilstm": "BiLSTM",
    "saecon_jax.comparison.sgcn": "SGCN dependency_graph",
    "saecon_jax.comparison.analyzer": "Analyzer",
    "saecon_jax.comparison.heads": "ComparisonHead DomainHead SentimentHead",
    "saecon_jax.comparison.model": "Saecon",
    "saecon_jax.comparison.reversal": "reverse_gradient",
    "saecon_jax.graph_files": "label_graph",
    "gml_jax": "Evidence Graph GraphError LearnedWeights Relation Result Settings State "
    "build_graph collect infer init nearest_neighbors shard step",
    "gml_jax:State": "remaining",
    "gml_jax:Result": "explain has_evidence labels probabilities rounds weights",
}
_PARAMETERS = {
    "saecon_jax:load": "path classes",
    "saecon_jax:train": "out model train dev dataset config settings columns resume",
    "saecon_jax:post_train": "documents out encoder dataset settings text_column resume",
    "saecon_jax:mine_to_folder": "documents out model text_column product_column entities aspects "
    "by cluster",
    "saecon_jax:label_aspects": "rows model config settings columns factors ignore_labels",
    "saecon_jax:load_dataset": "name split",
    "saecon_jax:Cluster": "address workers",
    "saecon_jax:Predictor.compare": "text entity_a entity_b",
    "saecon_jax:Predictor.sentiment": "text aspect category",
    "saecon_jax:Predictor.predict": "rows columns",
    "saecon_jax:Predictor.predict_to_file": "rows out columns cluster",
    "saecon_jax:Predictor.evaluate": "rows columns",
    "saecon_jax:Predictor.mine": "documents text_column product_column entities aspects by",
    "gml_jax:build_graph": "labels relations features scores embeddings neighbors max_distance "
    "num_classes class_prior",
    "gml_jax:Relation": "pairs kind strength",
    "gml_jax:Settings": "labels_per_round top_m top_k relearn_every warmup guess_weight "
    "hard_guesses chance_correction relation_penalty feature_penalty score_penalty edge_doubt "
    "feature_doubt",
}


@pytest.mark.parametrize("owner_name", _MEMBERS)
def test_documented_members_exist(owner_name):
    owner = resolve_name(owner_name)
    fields = getattr(owner, "__dataclass_fields__", {})
    names = _MEMBERS[owner_name].split()
    assert [name for name in names if not hasattr(owner, name) and name not in fields] == []


@pytest.mark.parametrize("function_name", _PARAMETERS)
def test_documented_parameters_exist(function_name):
    parameters = inspect.signature(resolve_name(function_name)).parameters
    assert set(_PARAMETERS[function_name].split()) - parameters.keys() == set()
