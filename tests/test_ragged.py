"""`Ragged` and its index arithmetic against lists."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from saecon_jax.ragged import Ragged, expand_ranges, factorize
from tests.text.builders import build_ragged, list_rows

nested_lists = st.lists(st.lists(st.integers(-9, 9), max_size=4), max_size=6)
integer_pairs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=12)


def split_columns(pairs):
    return np.array(pairs, np.int64).reshape(-1, 2).T


@given(integer_pairs)
@example([])
def test_expand_ranges_concatenates_ranges(pairs):
    expected = [index for start, length in pairs for index in range(start, start + length)]
    assert expand_ranges(*split_columns(pairs)).tolist() == expected


@given(integer_pairs)
@example([])
def test_factorize_numbers_distinct_rows_in_sorted_order(pairs):
    distinct = sorted(set(pairs))
    first_indices, codes = factorize(*split_columns(pairs))
    assert first_indices.tolist() == list(map(pairs.index, distinct))
    assert codes.tolist() == list(map(distinct.index, pairs))


@given(integer_pairs)
@example([])
def test_from_row_ids_groups_in_input_order(pairs):
    row_ids, values = split_columns(pairs)
    expected = [[value for row_id, value in pairs if row_id == row] for row in range(5)]
    assert list_rows(Ragged.from_row_ids(row_ids, 5, value=values), "value") == expected


@given(nested_lists)
@example([])
def test_indices_locate_each_element(rows):
    ragged = build_ragged(rows, "value")
    assert ragged.lengths.tolist() == list(map(len, rows))
    assert ragged.row_ids.tolist() == [index for index, row in enumerate(rows) for _ in row]
    assert ragged.positions.tolist() == [index for row in rows for index in range(len(row))]
    assert [ragged.get_row("value", index).tolist() for index in range(len(ragged))] == rows


@given(nested_lists, st.lists(st.integers(0, 5)))
@example([], [])
def test_take_selects_and_repeats_rows(rows, indices):
    indices = np.array([index for index in indices if index < len(rows)], np.int64)
    taken = build_ragged(rows, "value").take(indices)
    assert list_rows(taken, "value") == [rows[index] for index in indices]


@given(nested_lists)
@example([])
def test_filter_drops_elements_and_keeps_rows(rows):
    ragged = build_ragged(rows, "value")
    expected = [[value for value in row if value > 0] for row in rows]
    assert list_rows(ragged.filter(ragged["value"] > 0), "value") == expected


@given(nested_lists)
@example([])
def test_reduce_gives_initial_for_empty_rows(rows):
    ragged = build_ragged(rows, "value")
    maxima = ragged.reduce(np.maximum, ragged["value"], -99)
    assert maxima.tolist() == [max(row, default=-99) for row in rows]


@given(st.lists(integer_pairs.map(lambda pairs: pairs[:3]), max_size=8))
@example([[(0, 1), (2, 3)], [(2, 3), (0, 1)], [(0, 3), (2, 1)], [(1, 0), (3, 2)], [(0, 0)], []])
def test_row_hashes_are_equal_only_for_equal_multisets(rows):
    hashes = build_ragged(rows, "start", "end").hash_rows().tolist()
    multisets = list(map(sorted, rows))
    assert list(map(hashes.index, hashes)) == list(map(multisets.index, multisets))
