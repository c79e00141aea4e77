import pytest

from tests.lab import Lab


@pytest.fixture(scope="session")
def lab():
    """One installed lab for all tests. Each leaves it healthy, and removes what it made."""
    with Lab() as running:
        yield running
