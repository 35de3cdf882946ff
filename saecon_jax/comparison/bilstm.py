"""A bidirectional LSTM over concatenated sentences.

All sentences advance together, for as many steps as the longest has words. That count is a value
and not a shape, so one compilation serves all lengths. JAX cannot differentiate such a loop in
reverse mode, hence the custom VJP, which also moves the kernel's gradient out of the loop.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int, ScalarLike

Kernel = Float[Array, "width gates"]
States = Float[Array, "words width"]
Lengths = Int[Array, " sentences"]
_Residuals = tuple[Array, Array, Array, Array, Array]


class LSTM(nnx.Module):
    """A unidirectional LSTM. The gates are in PyTorch's order: input, forget, candidate, output."""

    def __init__(self, in_width: int, width: int, *, rngs: nnx.Rngs) -> None:
        self.project = nnx.Linear(in_width, 4 * width, rngs=rngs)
        self.recurrent = nnx.Param(nnx.initializers.lecun_normal()(rngs(), (width, 4 * width)))

    def __call__(self, words: Float[Array, "words in_width"], lengths: Lengths) -> States:
        return _run_lstm(self.project(words), self.recurrent[...], lengths)


class BiLSTM(nnx.Module):
    """Returns the mean of each word's forward and backward states, and zeros for padding.

    It is called with the concatenated word vectors and the length of each sentence.

    Args:
        in_width: The width of a word vector.
        width: The width of each direction's state.
        rngs: Initializes the parameters.
    """

    def __init__(self, in_width: int, width: int, *, rngs: nnx.Rngs) -> None:
        self.forward = LSTM(in_width, width, rngs=rngs)
        self.backward = LSTM(in_width, width, rngs=rngs)

    def __call__(
        self, words: Float[Array, "words in_width"], lengths: Int[ArrayLike, " sentences"]
    ) -> States:
        lengths = jnp.asarray(lengths)
        # Reversing the batch reverses each sentence; the modulo keeps the padding at the end.
        reversal = (lengths.sum() - 1 - jnp.arange(len(words))) % len(words)
        backward = _permute(self.backward(_permute(words, reversal), lengths[::-1]), reversal)
        return (self.forward(words, lengths) + backward) / 2


def _permute(
    values: Float[Array, "words n"], order: Int[Array, " words"]
) -> Float[Array, "words n"]:
    return values.at[order].get(unique_indices=True, mode="promise_in_bounds")


def _apply_gates(
    gates: Float[Array, "sentences gates"], cell: Float[Array, "sentences width"]
) -> tuple[Float[Array, "sentences width"], Float[Array, "sentences width"]]:
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=1)
    cell = jax.nn.sigmoid(forget_gate) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
    return jax.nn.sigmoid(output_gate) * jnp.tanh(cell), cell


def _get_word_indices(step: ScalarLike, lengths: Lengths, size: int) -> Int[Array, " sentences"]:
    """Returns each sentence's word at `step`, or an out-of-range index once it has ended."""
    return jnp.where(step < lengths, jnp.cumsum(lengths) - lengths + step, size)


def _gather(
    values: Float[Array, "words n"], indices: Int[Array, " batch"]
) -> Float[Array, "batch n"]:
    return values.at[indices].get(mode="fill", fill_value=0)


def _forward(
    projected: Float[Array, "words gates"], kernel: Kernel, lengths: Lengths
) -> tuple[States, _Residuals]:
    def forward_step(step: ScalarLike, carry: _Residuals) -> _Residuals:
        state, cell, states, gate_trace, cell_trace = carry
        indices = _get_word_indices(step, lengths, len(projected))
        gates = _gather(projected, indices) + state @ kernel
        state, next_cell = _apply_gates(gates, cell)
        return (
            state,
            next_cell,
            states.at[indices].set(state, mode="drop"),
            gate_trace.at[indices].set(gates, mode="drop"),
            cell_trace.at[indices].set(cell, mode="drop"),
        )

    batch, per_word = (
        jnp.zeros((len(x), len(kernel)), projected.dtype) for x in (lengths, projected)
    )
    start = (batch, batch, per_word, jnp.zeros_like(projected), per_word)
    _, _, states, gates, cells = jax.lax.fori_loop(0, lengths.max(), forward_step, start)
    return states, (kernel, lengths, states, gates, cells)


def _backward(
    residuals: _Residuals, d_states: States
) -> tuple[Float[Array, "words gates"], Kernel, None]:
    kernel, lengths, states, gates, cells = residuals
    steps, transposed = lengths.max(), kernel.T

    def backward_step(
        count: ScalarLike, carry: tuple[Array, Array, Array]
    ) -> tuple[Array, Array, Array]:
        d_state, d_cell, d_projected = carry
        indices = _get_word_indices(steps - 1 - count, lengths, len(gates))
        _, pull_back = jax.vjp(_apply_gates, _gather(gates, indices), _gather(cells, indices))
        d_gates, d_cell = pull_back((d_state + _gather(d_states, indices), d_cell))
        return d_gates @ transposed, d_cell, d_projected.at[indices].set(d_gates, mode="drop")

    batch = jnp.zeros((len(lengths), len(kernel)), gates.dtype)
    _, _, d_projected = jax.lax.fori_loop(
        0, steps, backward_step, (batch, batch, jnp.zeros_like(gates))
    )
    first_words = _get_word_indices(0, lengths, len(gates))
    previous = jnp.roll(states, 1, axis=0).at[first_words].set(0, mode="drop")
    return d_projected, previous.T @ d_projected, None


@jax.custom_vjp
def _run_lstm(projected: Float[Array, "words gates"], kernel: Kernel, lengths: Lengths) -> States:
    return _forward(projected, kernel, lengths)[0]


_run_lstm.defvjp(_forward, _backward)
