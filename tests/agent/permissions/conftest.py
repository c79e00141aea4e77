import pytest

from tests.agent.permissions.desk import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path / "project", tmp_path / "home")
