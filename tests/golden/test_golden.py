import jax
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import saecon_jax
from tests.golden.cases import CASES, DIRECTORY, MODELS


@pytest.fixture(scope="module", params=MODELS)
def named_model(request):
    with jax.default_matmul_precision("float32"):
        yield request.param, saecon_jax.load(request.param)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_built_in_model_reproduces_golden_output(named_model, case):
    model_name, model = named_model
    for name, actual in case(model).items():
        expected = pl.read_csv(
            DIRECTORY / f"{model_name}-{name}.csv", schema_overrides=actual.schema.copy()
        )
        assert_frame_equal(actual.select(expected.columns), expected, rel_tol=0, abs_tol=2e-4)
