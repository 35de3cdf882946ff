"""Fine-tuning all six layers of MiniLM on CompSent-19, with the word embeddings frozen."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import saecon_jax
from benchmarks.speed.baselines import CORE_COUNT, SMALL_ENCODER, load_classifier
from benchmarks.timing import OURS, ResultRow, format_timings
from saecon_jax.encoder.precision import resolve_dtype
from saecon_jax.schema import COMPARISON_LABELS

_EPOCHS, _BATCH_SIZE, _LEARNING_RATE = 3, 24, 1.5e-4


def time_fine_tuning(directory: Path, round_count: int) -> Iterator[ResultRow]:
    """Runs once. An epoch's time includes dev evaluation, and a run's includes model loading."""
    rows = saecon_jax.load_dataset("compsent19", "train").sample(fraction=1, shuffle=True, seed=0)
    dev, train = rows[: len(rows) // 5], rows[len(rows) // 5 :]
    runs = {
        OURS: _train_jax(train, dev, directory / "model"),
        "PyTorch": _train_pytorch(train, dev),
    }
    yield from format_timings(
        "Fine-tuning", {name: run[0] for name, run in runs.items()}, len(train)
    )
    target_accuracy = min(accuracies.max() for _, _, accuracies in runs.values())
    reached = {
        name: ends[accuracies >= target_accuracy][:1]
        for name, (_, ends, accuracies) in runs.items()
    }
    yield from format_timings(f"Fine-tuning to {target_accuracy:.1%} on dev", reached)


def _train_jax(train: pl.DataFrame, dev: pl.DataFrame, model_directory: Path) -> np.ndarray:
    """Returns each epoch's seconds, the elapsed seconds at its end, and its dev accuracy."""
    settings = {
        "training.epochs": _EPOCHS,
        "training.batch_size": _BATCH_SIZE,
        "encoder.name": SMALL_ENCODER,
    }
    settings |= {
        "encoder.learning_rate": _LEARNING_RATE,
        "encoder.frozen_share": 0,
        "encoder.layer_decay": 1,
    }
    start_time = time.perf_counter()
    saecon_jax.train(
        model="fine-tuned", train=train, dev=dev, settings=settings, out=model_directory
    )
    total_seconds = time.perf_counter() - start_time
    log = [
        json.loads(line) for line in (model_directory / "metrics.jsonl").read_text().splitlines()
    ]
    seconds, accuracies = np.transpose(
        [(x["seconds"], x["dev"]["accuracy"]) for x in log if "dev" in x]
    )
    # Time outside the epochs, including saving, counts as before the first epoch.
    return np.array([seconds, total_seconds - seconds.sum() + seconds.cumsum(), accuracies])


def _train_pytorch(train: pl.DataFrame, dev: pl.DataFrame) -> np.ndarray:
    """Uses length-grouped batches and fused AdamW, and marks the entities by token type."""
    import torch
    from transformers import AutoTokenizer, get_linear_schedule_with_warmup
    from transformers.trainer_pt_utils import get_length_grouped_indices

    start_time = time.perf_counter()
    torch.set_num_threads(CORE_COUNT)
    torch.manual_seed(0)
    network, tokenizer = (
        load_classifier(SMALL_ENCODER, "sdpa"),
        AutoTokenizer.from_pretrained(SMALL_ENCODER),
    )
    network.get_input_embeddings().requires_grad_(False)
    for layer in network.base_model.encoder.layer:
        layer.attention.self.dropout.p = 0  # As in saecon-jax; it disables the fused kernel.
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=resolve_dtype().name == "bfloat16")

    def encode_rows(rows: pl.DataFrame) -> list[dict]:
        columns = rows.select("text", "entity_a", "entity_b", "label")
        items = []
        for text, a, b, label in columns.rows():
            ids, entity_ids = tokenizer(text)["input_ids"], tokenizer.encode(f"{a} {b}")[1:-1]
            types, label = [int(x in entity_ids) for x in ids], COMPARISON_LABELS.index(label)
            items.append({"input_ids": ids, "token_type_ids": types, "labels": label})
        return items

    def iterate_batches(items: list[dict]) -> Iterator[dict]:
        order = get_length_grouped_indices([len(item["input_ids"]) for item in items], _BATCH_SIZE)
        for start in range(0, len(order), _BATCH_SIZE):
            yield tokenizer.pad(
                [items[i] for i in order[start : start + _BATCH_SIZE]], return_tensors="pt"
            )

    items, dev_items, epochs = encode_rows(train), encode_rows(dev), []
    trainable = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer, steps = (
        torch.optim.AdamW(trainable, _LEARNING_RATE, fused=True),
        _EPOCHS * -(-len(items) // _BATCH_SIZE),
    )
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for _ in range(_EPOCHS):
        epoch_start_time = time.perf_counter()
        network.train()
        for batch in iterate_batches(items):
            with autocast:
                loss = network(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trainable, 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        network.eval()
        with torch.no_grad(), autocast:
            correct_count = sum(
                (network(**x).logits.argmax(1) == x["labels"]).sum()
                for x in iterate_batches(dev_items)
            )
        now = time.perf_counter()
        epochs.append((now - epoch_start_time, now - start_time, int(correct_count) / len(dev)))
    return np.transpose(epochs)
