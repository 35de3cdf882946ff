import jaxtyping
import pytest


@pytest.fixture
def disable_type_checks(monkeypatch):
    """Lets an argument of the wrong type reach validation, as it does outside the test suite."""
    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)
