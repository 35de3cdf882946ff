"""The main part of each workload in PyTorch, which therefore does less work than JAX.

Its training steps have no SGCN or analyzer, and its GML is only 20 sweeps of belief propagation.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from transformers import BertConfig, BertModel

from benchmarks.gpu.sizes import CLASS_COUNT, Sizes

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

_SWEEP_COUNT, _GAIN, _LSTM_WIDTH = 20, math.expm1(1.5), 120


def synchronize(_: object) -> None:
    """Waits for the device."""
    torch.get_device_module(DEVICE).synchronize()


def list_modes(*, small: bool) -> dict[str, Callable]:
    """Returns what each mode applies to a module. `small` traces without a compiler."""
    compile_module = partial(torch.compile, backend="eager" if small else "inductor")
    return {"PyTorch, eager": lambda module: module, "PyTorch, compiled": compile_module}


def build_encoder_call(sizes: Sizes, transform: Callable) -> Callable:
    """Returns a function that encodes one batch."""
    network, tokens = (
        _build_bert(sizes).eval().bfloat16(),
        torch.tensor(sizes.generate_tokens(), device=DEVICE),
    )
    return torch.inference_mode()(partial(transform(network), tokens))


def build_training_call(recurrent: bool, sizes: Sizes, transform: Callable) -> Callable:
    """Returns a function that takes one fine-tuning step, with a BiLSTM if `recurrent`."""
    network, tokens, width = _build_bert(sizes), sizes.generate_tokens()[1:], sizes.encoder.width
    network.get_input_embeddings().requires_grad_(False)
    lstm = torch.nn.LSTM(width, _LSTM_WIDTH, batch_first=True, bidirectional=True)
    head = torch.nn.Linear(2 * _LSTM_WIDTH if recurrent else width, 3)
    parameters = list(torch.nn.ModuleList([network, lstm, head]).to(DEVICE).parameters())
    optimizer = torch.optim.AdamW(parameters, fused=True)
    tokens, labels = torch.tensor(tokens, device=DEVICE), torch.arange(len(tokens)).to(DEVICE) % 3

    encode = transform(network)

    def call() -> None:
        with torch.autocast(DEVICE, torch.bfloat16):
            states = encode(tokens).last_hidden_state.float()
        logits = head((lstm(states)[0] if recurrent else states)[:, 2])
        torch.nn.functional.cross_entropy(logits, labels).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return call


def build_gml_call(sizes: Sizes, transform: Callable) -> Callable:
    """Returns a function that runs belief propagation on the graph."""
    labels, pairs = (torch.tensor(array, device=DEVICE) for array in sizes.generate_graph())
    unary = 1e4 * (labels[:, None] == torch.arange(CLASS_COUNT, device=DEVICE))

    @transform
    def sweep(logits: torch.Tensor, messages: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        messages = torch.log1p(_GAIN * (logits[pairs] - messages).softmax(-1)).flip(1)
        return unary.index_add(0, pairs.ravel(), messages.flatten(0, 1)), messages

    def call() -> torch.Tensor:
        logits, messages = unary, torch.zeros(*pairs.shape, CLASS_COUNT, device=DEVICE)
        for _ in range(_SWEEP_COUNT):
            logits, messages = sweep(logits, messages)
        return logits.softmax(-1).cpu()

    return call


def _build_bert(sizes: Sizes) -> BertModel:
    shape = sizes.encoder
    config = BertConfig(
        vocab_size=shape.vocabulary,
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        intermediate_size=shape.feed_forward,
        attention_probs_dropout_prob=0.0,
    )
    return BertModel(config, add_pooling_layer=False).to(DEVICE)


WORKLOADS = {
    "Encoder": build_encoder_call,
    "Comparison step": partial(build_training_call, True),
    "Sentiment step": partial(build_training_call, False),
    "GML": build_gml_call,
}
