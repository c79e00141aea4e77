import pytest

from tests.agent.driving import User
from tests.agent.scripted import Provider


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def user(tmp_path, provider):
    return User(tmp_path, provider)
