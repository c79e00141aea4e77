import os

import pytest

from tests.e2e.browsing import chromium_in
from tests.e2e.client_driving import make_crew
from tests.e2e.driving import Org
from tests.e2e.git_driving import Team
from tests.lab import Lab


@pytest.fixture(scope="session")
def lab():
    """One installed lab for all tests. Each leaves it healthy, and removes what it made."""
    if kept := os.environ.get("APPLIANCE_LAB"):
        yield Lab.attach(kept)
        return
    with Lab() as running:
        yield running


@pytest.fixture
def org(lab):
    made = Org(lab)
    yield made
    lab.wait_until_healthy()
    made.remove()


@pytest.fixture(scope="module")
def team(lab):
    """A test that changes its policy puts that back."""
    made = Team(lab)
    yield made
    lab.wait_until_healthy()
    made.remove()
    assert "Traceback" not in lab.run("cat /var/log/appliance/git.log").stdout


@pytest.fixture(scope="module")
def chromium(lab, tmp_path_factory):
    """For one module only, since Playwright keeps an event loop running in this thread."""
    with chromium_in(lab, tmp_path_factory.mktemp("chromium")) as running:
        yield running


@pytest.fixture
def browser(chromium):
    """`browser.window()` is a new person's. The test fails if a page of the console logged an error."""
    yield chromium
    assert not chromium.close_windows()


@pytest.fixture
def workspace(org):
    return org.workspace()


@pytest.fixture(scope="module")
def crew(lab):
    """A test that changes its policy or ends its sign-in puts that back."""
    made = make_crew(lab)
    yield made
    made.org.remove()
