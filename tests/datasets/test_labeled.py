import numpy as np
import pytest

from saecon_jax.datasets.labeled import apply_soft_labels
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.inputs import open_table
from saecon_jax.schema import Task

BETTER, WORSE, NONE = range(3)


def build_vote_table(votes):
    columns = ("text", "entity_a", "entity_b", "better_count", "Worse Count", "none_count")
    rows = [dict(zip(columns, ("A or B", "A", "B", *row), strict=True)) for row in votes]
    return open_table(rows, [Task.COMPARISON])[0]


def test_votes_soften_a_label_unless_they_are_missing_or_contradict_it():
    table = build_vote_table([(3, 1, 1), (None, None, None), (0, 0, 5), (0, 0, 0)])
    label_probs = apply_soft_labels(np.eye(3)[[BETTER, WORSE, BETTER, NONE]], table, 0.5)
    expected = [[0.8, 0.1, 0.1], [0, 1, 0], [1, 0, 0], [0, 0, 1]]
    np.testing.assert_allclose(label_probs, expected, atol=1e-6)


@pytest.mark.parametrize("cell", ["-1", "many"])
def test_invalid_vote_count_is_rejected_with_its_row(cell):
    table = build_vote_table([("3", "1", "1"), ("0", "4", cell)])
    with pytest.raises(InputError) as error:
        apply_soft_labels(np.eye(3)[[BETTER, WORSE]], table, 1.0)
    assert error.value.code == ErrorCode.INVALID_VALUE
    assert error.value.parameter == "none_count"
    assert error.value.location.endswith("row 1")
