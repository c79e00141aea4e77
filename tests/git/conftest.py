import pytest

from appliance.git.secrets import Scanner
from tests.git.pushes import Repositories


@pytest.fixture(scope="session")
def scanner(tmp_path_factory):
    started = Scanner(tmp_path_factory.mktemp("scanner"))
    yield started
    started.close()


@pytest.fixture
def repos(tmp_path, scanner):
    return Repositories(tmp_path, scanner)
