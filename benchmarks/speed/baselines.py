"""Text-pair classifiers with one encoder pass for each row, in batches of similar length."""

import os
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

Classify = Callable[[dict[str, np.ndarray]], np.ndarray]

BASE_ENCODER, SMALL_ENCODER = (
    "google-bert/bert-base-uncased",
    "sentence-transformers/all-MiniLM-L6-v2",
)
_INPUTS = ("input_ids", "attention_mask")
_BATCH_SIZES = (4, 8, 16, 32, 64)
CORE_COUNT = len(os.sched_getaffinity(0))


def load_classifier(encoder: str, attention: str):
    """Returns a transformers model with a random head, which is as fast as a trained one."""
    from transformers import AutoModelForSequenceClassification

    return AutoModelForSequenceClassification.from_pretrained(
        encoder, num_labels=3, attn_implementation=attention
    ).eval()


@cache
def build_onnx_int8(encoder: str, directory: Path) -> Classify:
    """Fuses the graph with ONNX Runtime's transformer optimizer, and quantizes it dynamically."""
    import onnx
    import onnxruntime
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    network, file = load_classifier(encoder, "eager"), str(directory / f"{Path(encoder).name}.onnx")
    example = torch.ones(2, 8, dtype=torch.long)
    axes = {name: {0: "rows", 1: "length"} for name in _INPUTS}
    torch.onnx.export(
        network,
        (example, example.tril(4)),
        file,
        input_names=list(_INPUTS),
        dynamic_axes=axes,
        dynamo=False,
    )
    sizes = network.config.num_attention_heads, network.config.hidden_size
    optimize_model(file, "bert", *sizes).save_model_to_file(file)
    quantize_dynamic(file, file, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORE_COUNT
    session = onnxruntime.InferenceSession(file, options)
    return lambda batch: session.run(None, batch)[0]


@cache
def build_pytorch(encoder: str, directory: Path) -> Classify:
    """Uses fused attention, and the same dtype as saecon-jax."""
    import torch

    from saecon_jax.encoder.precision import resolve_dtype

    torch.set_num_threads(CORE_COUNT)
    network = load_classifier(encoder, "sdpa").to(getattr(torch, resolve_dtype().name))

    @torch.inference_mode()
    def classify(batch: dict[str, np.ndarray]) -> np.ndarray:
        return network(**{k: torch.from_numpy(v) for k, v in batch.items()}).logits.float().numpy()

    return classify


ENGINES = {"ONNX Runtime int8": build_onnx_int8, "PyTorch": build_pytorch}


class Baseline:
    """A classifier from file to file, at the batch size that is fastest on a sample."""

    def __init__(self, encoder: str, classify: Classify, file: Path) -> None:
        from transformers import AutoTokenizer

        self._tokenizer, self._classify = AutoTokenizer.from_pretrained(encoder), classify
        sample = self._tokenize(pl.read_csv(file).sort(pl.col("text").str.len_chars()))
        middle = sample[len(sample) // 2 :][:128]

        def time_batch_size(size: int) -> float:
            start_time = time.perf_counter()
            self._compute_logits(middle, size)
            return time.perf_counter() - start_time

        time_batch_size(_BATCH_SIZES[-1])
        self._batch_size = min(_BATCH_SIZES, key=time_batch_size)

    def __call__(self, file: Path, output_path: Path) -> None:
        rows = pl.read_csv(file)
        logits = self._compute_logits(self._tokenize(rows), self._batch_size)
        rows.with_columns(prediction=logits.argmax(axis=1)).write_csv(output_path)

    def _tokenize(self, rows: pl.DataFrame) -> list[list[int]]:
        """An aspect follows its text. A comparison has no entity markers, which favors it."""
        aspects = [rows["aspect"].to_list()] if "aspect" in rows.columns else []
        return self._tokenizer(rows["text"].to_list(), *aspects)["input_ids"]

    def _compute_logits(self, rows: list[list[int]], size: int) -> np.ndarray:
        order, logits = np.argsort(list(map(len, rows))), np.zeros((len(rows), 3), np.float32)
        for start in range(0, len(rows), size):
            indices = order[start : start + size]
            batch = self._tokenizer.pad(
                {"input_ids": [rows[i] for i in indices]}, return_tensors="np"
            )
            logits[indices] = self._classify(dict(batch))
        return logits
