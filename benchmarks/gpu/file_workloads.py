"""`predict` and `mine` with `fast`, against transformers' pipelines on its encoder."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl
import torch
from transformers import pipeline

import saecon_jax
from benchmarks.gpu.sizes import Sizes
from benchmarks.gpu.torch_workloads import DEVICE
from benchmarks.speed.baselines import SMALL_ENCODER
from benchmarks.timing import OURS

_SAMPLES = Path(__file__).parents[2] / "examples/data"
_PEER = "transformers' pipeline"


def build_predict_calls(sizes: Sizes, directory: Path) -> dict[str, Callable]:
    """Returns both systems' functions that classify a file of aspects."""
    file, output_path = _write_rows("aspects.csv", sizes, directory), directory / "out.csv"

    def read_pairs() -> list[dict]:
        return pl.read_csv(file).select("text", text_pair="aspect").to_dicts()

    classify = _build_pipeline("text-classification", read_pairs(), sizes)
    return {
        OURS: partial(saecon_jax.load().predict_to_file, file, output_path, overwrite=True),
        _PEER: lambda: pl.DataFrame(classify(read_pairs())).write_csv(output_path),
    }


def build_mine_calls(sizes: Sizes, directory: Path) -> dict[str, Callable]:
    """The peer tags each review, and then classifies each aspect that `fast` finds in it."""
    file, model = _write_rows("reviews.csv", sizes, directory), saecon_jax.load()
    mine = partial(saecon_jax.mine_to_folder, file, directory, model=model, overwrite=True)
    mine()
    aspects = pl.read_csv(directory / "aspects.csv").drop_nulls("aspect")
    pairs = aspects.select(text="sentence", text_pair="aspect").to_dicts()
    tag = _build_pipeline("token-classification", pl.read_csv(file)["text"].to_list(), sizes)
    classify = _build_pipeline("text-classification", pairs, sizes)

    def mine_with_pipelines() -> None:
        tag(pl.read_csv(file)["text"].to_list())
        pl.DataFrame(classify(pairs)).write_csv(directory / "out.csv")

    return {OURS: mine, _PEER: mine_with_pipelines}


def _write_rows(name: str, sizes: Sizes, directory: Path) -> Path:
    """Numbers each text, since saecon-jax encodes equal texts once."""
    rows = pl.read_csv(_SAMPLES / name).sample(sizes.row_count, with_replacement=True, seed=0)
    text = pl.format("{} No. {}.", "text", pl.row_index())
    rows.with_columns(text=text).write_csv(file := directory / "in.csv")
    return file


def _build_pipeline(task: str, inputs: list, sizes: Sizes) -> Callable:
    """Returns a pipeline with a random head, at the batch size that is fastest on `inputs`."""
    dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float32
    run = pipeline(task, SMALL_ENCODER, device=DEVICE, dtype=dtype)

    def time_batch_size(batch_size: int) -> float:
        start_time = time.perf_counter()
        run(inputs[: 2 * max(sizes.batch_sizes)], batch_size=batch_size)
        return time.perf_counter() - start_time

    time_batch_size(sizes.batch_sizes[0])
    return partial(run, batch_size=min(sizes.batch_sizes, key=time_batch_size))


WORKLOADS = {"`predict`": build_predict_calls, "`mine`": build_mine_calls}
