"""`fast`, from file to file. All models are loaded and compiled before timing starts."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import saecon_jax
from benchmarks.speed.baselines import BASE_ENCODER, ENGINES, SMALL_ENCODER, Baseline
from benchmarks.timing import OURS, ResultRow, format_timings, time_interleaved
from saecon_jax.encoder.network import with_dtype
from saecon_jax.encoder.params import split_params
from saecon_jax.encoder.precision import resolve_dtype
from saecon_jax.runtime.devices import get_token_budget
from saecon_jax.text.batching import ROW_LENGTH, Tokens

_MATRIX_SIZE = 2048


def time_aspects(directory: Path, round_count: int) -> Iterator[ResultRow]:
    """Times three corpora, and compares the accuracy with that of float32."""
    with jax.default_matmul_precision("float32"):
        float32_model = saecon_jax.load("fast")
    for dataset in ("restaurants14", "laptops14", "mams"):
        yield from _time_dataset(SMALL_ENCODER, list(ENGINES), dataset, directory, round_count)
        rows, models = saecon_jax.load_dataset(dataset, "test"), (saecon_jax.load(), float32_model)
        actual, expected = (f"{model.evaluate(rows)['accuracy']:.2%}" for model in models)
        yield ResultRow(f"{dataset}, accuracy", actual, f"{OURS} in float32", expected)


def time_against_bert_base(directory: Path, round_count: int) -> list[ResultRow]:
    """Times aspects against a baseline on the larger encoder that most published models use."""
    engines = ["ONNX Runtime int8"]
    return _time_dataset(BASE_ENCODER, engines, "restaurants14", directory, round_count)


def time_comparisons(directory: Path, round_count: int) -> list[ResultRow]:
    """Times CompSent-19's test set."""
    return _time_dataset(SMALL_ENCODER, list(ENGINES), "compsent19", directory, round_count)


def measure_encoder_flops(directory: Path, round_count: int) -> Iterator[ResultRow]:
    """Compares the linear layers' FLOPs, over a whole forward pass, with one large matmul's."""
    dtype, token_count = resolve_dtype(), get_token_budget()
    encoder = with_dtype(saecon_jax.load("fast").model.network.encoder, dtype)
    definition, params = split_params(encoder)
    kernels = {name: x.astype(dtype) for name, x in params.items() if name.endswith("kernel")}
    tokens = Tokens(*np.ones((3, token_count // ROW_LENGTH, ROW_LENGTH), np.int32))
    encode = jax.jit(lambda params, tokens: definition.merge(params)(tokens))
    multiply = jax.jit(partial(jnp.matmul, preferred_element_type=jnp.float32))
    matrix = jnp.ones((_MATRIX_SIZE, _MATRIX_SIZE), dtype)
    functions = {
        "encoder": lambda: encode(params | kernels, tokens).block_until_ready(),
        "matmul": lambda: multiply(matrix, matrix).block_until_ready(),
    }
    seconds = time_interleaved(functions, 10 * round_count)
    operation_count = 2 * token_count * sum(kernel.size for kernel in kernels.values())
    encoder_rate = operation_count / seconds["encoder"].min()
    peak_rate = 2 * _MATRIX_SIZE**3 / seconds["matmul"].min()
    result, peak = (f"{rate / 1e9:.0f} GFLOP/s" for rate in (encoder_rate, peak_rate))
    yield ResultRow("The encoder", result, "One matmul", peak, f"{encoder_rate / peak_rate:.2f}")


def _time_dataset(
    encoder: str, engines: list[str], dataset: str, directory: Path, round_count: int
) -> list[ResultRow]:
    rows = saecon_jax.load_dataset(dataset, "test")
    paths = directory / "in.csv", directory / "out.csv"
    rows.select("^(text|aspect.*|entity_.)$").write_csv(paths[0])
    functions = {OURS: partial(saecon_jax.load("fast").predict_to_file, *paths, overwrite=True)}
    functions[OURS]()
    for name in engines:
        baseline = Baseline(encoder, ENGINES[name](encoder, directory), paths[0])
        functions[name + ", BERT-base" * (encoder == BASE_ENCODER)] = partial(baseline, *paths)
    return format_timings(dataset, time_interleaved(functions, round_count), len(rows))
