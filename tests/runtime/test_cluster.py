"""What needs no running cluster. `tests/scale/test_cluster.py` starts one."""

import sys

import polars as pl
import pytest

from saecon_jax import Cluster, InputError
from saecon_jax.runtime.cluster import map_batches_locally


def test_local_batches_get_their_row_offsets():
    batches = [pl.DataFrame({"row": range(count)}) for count in (2, 3, 1)]
    results = map_batches_locally(lambda batch, row_offset: [row_offset], lambda: batches)
    assert [row_offset for _, [row_offset] in results] == [0, 2, 5]


@pytest.mark.parametrize(("parameter", "value"), [("address", "local"), ("workers", 0)])
def test_invalid_cluster_is_rejected(parameter, value):
    with pytest.raises(InputError) as raised:
        Cluster(**{parameter: value})
    assert raised.value.parameter == parameter


@pytest.mark.parametrize(("address", "code"), [("local", "invalid_value"), ("", "cluster_failed")])
def test_ray_address_local_is_rejected_before_ray_is_imported(address, code, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError) as raised:
        next(Cluster().map_batches(None, None))
    assert raised.value.code == code
