"""The latest state of a run, in Orbax's format."""

import glob
import re
from pathlib import Path
from typing import Any

import jax

from saecon_jax.errors import ErrorCode, InputError

_STORED_FIELDS = {"params": "weights", "opt_state": "moments", "ema_params": "average"}


def save_checkpoint(directory: Path, step: int, tree: Any) -> None:
    """Writes `tree` for `step`, and only then deletes the previous checkpoint.

    Raises:
        InputError: The checkpoint cannot be written.
    """
    try:
        with _open_checkpointer(directory) as checkpointer:
            checkpointer.save(step, _flatten(tree))
    except ValueError as error:  # How TensorStore reports a full disk.
        message = f"could not write a checkpoint ({str(error)[:80]}); free space and use `resume`"
        raise InputError(message, ErrorCode.STORAGE_FAILED, "out", directory) from None


def load_checkpoint[Tree](directory: Path, initial: Tree) -> Tree:
    """Returns the latest complete checkpoint in the structure of `initial`, or `initial` if none.

    Raises:
        InputError: The checkpoint is corrupt.
    """
    with _open_checkpointer(directory) as checkpointer:
        if checkpointer.latest is None:
            return initial
        expected = _flatten(initial)
        try:
            stored = checkpointer.load(abstract_state=expected)
        except Exception as error:  # Orbax raises a bare Exception for a corrupt array.
            message = f"the checkpoint is corrupt ({type(error).__name__}); use a new directory"
            raise InputError(message, ErrorCode.INVALID_MODEL, "out", directory) from None
    return jax.tree.unflatten(jax.tree.structure(initial), [stored[name] for name in expected])


def _flatten(tree: Any) -> dict[str, Any]:
    """Names each leaf of a tuple of named tuples by its dotted path."""
    flat = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        flat[re.sub(r"(?<=^\d\.)\w+", lambda m: _STORED_FIELDS.get(m[0], m[0]), name)] = leaf
    return flat


def _open_checkpointer(directory: Path) -> Any:
    import orbax.checkpoint.experimental.v1 as orbax

    directory, context = directory.resolve(), orbax.Context()
    if glob.escape(str(directory)) != str(directory):
        # Both features glob the unescaped directory, and find none of their files under `a[1]/`.
        context.array.saving.use_ocdbt = False
        context.array.saving.array_metadata_store = None
    return orbax.training.Checkpointer(
        directory,
        context=context,
        preservation_policy=orbax.training.preservation_policies.LatestN(1),
        cleanup_tmp_directories=True,
    )
