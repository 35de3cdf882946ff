"""The scaled feature matrix, stored as a dense block and a sparse block."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse

from gml_jax.padding import get_row_count, round_to_bucket, to_device_array, to_variable_array
from gml_jax.scatter import add_rows

_MAX_DENSE_VARIANCE = 12
"""The maximum total variance of a dense block, so that a wide block is not regularized less."""


class Features(NamedTuple):
    """A (variables, columns) matrix: the columns of `dense`, then sparse columns in COO format.

    Padding entries are zeros in the last row, and padding columns are empty.
    """

    dense: Float[Array, "variables dense"]
    rows: Int[Array, " entries"]
    columns: Int[Array, " entries"]
    values: Float[Array, " entries"]
    scales: Float[Array, " columns"]
    """The factor applied to each input column."""
    input_columns: Int[Array, " columns"]
    """The index of each column in the input, or -1 for an embedding dimension or padding."""

    def matmul(self, weights: Float[Array, "columns classes"]) -> Float[Array, "variables classes"]:
        """Computes `matrix @ weights`."""
        product = self.dense @ weights[: self.dense.shape[1]]
        if not len(self.values):
            return product
        return add_rows(product, self.rows, self.values[:, None] * weights[self.columns])

    def transpose_matmul(
        self, operand: Float[Array, "variables classes"]
    ) -> Float[Array, "columns classes"]:
        """Computes `matrix.T @ operand`."""
        sparse_column_count = len(self.scales) - self.dense.shape[1]
        product = jnp.pad(self.dense.T @ operand, ((0, sparse_column_count), (0, 0)))
        return add_rows(product, self.columns, self.values[:, None] * operand[self.rows])

    def square_entries(self) -> "Features":
        return self._replace(dense=self.dense**2, values=self.values**2)

    def get_nonempty_rows(self) -> Bool[Array, " variables"]:
        variable_count, dense_column_count = self.dense.shape
        return jnp.full(variable_count, dense_column_count > 0).at[self.rows].set(True)

    def get_indicators(self) -> "Features":
        """Returns a matrix with 1 for each sparse entry, and 0 in the dense columns."""
        return self._replace(dense=self.dense[:, :0], values=jnp.sign(jnp.abs(self.values)))


def build_features(
    matrix: sparse.csc_array,
    input_columns: Int[np.ndarray, " features"],
    embeddings: Float[np.ndarray, "variables dimensions"],
) -> Features:
    """Rescales each column, so that one L2 penalty suits word counts, prices and embeddings."""
    row_counts = np.diff(matrix.indptr)
    is_shared = row_counts > 1  # A feature of a single variable is no evidence for any other.
    is_dense = is_shared & (row_counts > matrix.shape[0] / 2)
    is_sparse = is_shared & ~is_dense

    dense, dense_scales = _standardize_columns(matrix[:, is_dense].toarray(), jointly=False)
    embeddings, embedding_scales = _standardize_columns(embeddings, jointly=True)
    entries = matrix[:, is_sparse].tocsr().sorted_indices().tocoo()
    sparse_scales = _compute_idf_scales(entries, row_counts[is_sparse])
    dense = np.hstack([dense, embeddings], dtype=np.float32) if dense.size else embeddings
    input_columns = np.concatenate(
        [input_columns[is_dense], np.full(embeddings.shape[1], -1), input_columns[is_sparse]]
    )
    scales = np.concatenate([dense_scales, embedding_scales, sparse_scales])
    entry_count = round_to_bucket(entries.nnz)
    column_count = dense.shape[1] + round_to_bucket(entries.shape[1])
    return Features(
        dense=to_variable_array(dense),
        rows=to_device_array(entries.row, entry_count, get_row_count(len(dense)) - 1),
        columns=to_device_array(entries.col + dense.shape[1], entry_count),
        values=to_device_array(entries.data * sparse_scales[entries.col], entry_count),
        scales=to_device_array(scales, column_count),
        input_columns=to_device_array(input_columns, column_count, -1),
    )


def _standardize_columns(
    block: Float[np.ndarray, "variables columns"], *, jointly: bool
) -> tuple[Float[np.ndarray, "variables columns"], Float[np.ndarray, " columns"]]:
    """Centers the columns and scales them to unit variance: each, or on average if `jointly`."""
    column_count = block.shape[1]
    block = block - block[:1]  # Makes a constant column exactly zero.
    block -= block.mean(axis=0, keepdims=True)
    variances = np.einsum("vc,vc->c", block, block, dtype=np.float64) / len(block)
    if jointly and column_count:
        variances[:] = variances.mean()
    deviations = np.sqrt(variances * max(1, column_count / _MAX_DENSE_VARIANCE))
    scales = 1 / np.where(deviations > 1e-30, deviations, np.inf)
    block *= scales
    return block, scales


def _compute_idf_scales(
    entries: sparse.coo_array, row_counts: Int[np.ndarray, " features"]
) -> Float[np.ndarray, " features"]:
    """Scales columns by inverse document frequency, and down if rows have many entries."""
    if not entries.nnz:
        return np.zeros(0)
    rms_values = np.sqrt(np.bincount(entries.col, entries.data**2) / row_counts)
    idf = np.log(entries.shape[0] / row_counts)
    density_factor = np.cbrt(entries.nnz / np.count_nonzero(np.bincount(entries.row)))
    normalizer = np.sqrt(np.average(idf**2, weights=row_counts) * density_factor)
    return idf / normalizer / np.maximum(rms_values, 1e-30)
