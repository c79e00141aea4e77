import pytest

from tests.agent.driving import User
from tests.agent.scripted import Provider
from tests.agent.web.browsing import chromium, serving, window


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as running:
        yield running


@pytest.fixture(scope="module")
def signed_in(browser, tmp_path_factory):
    """One server for a module: its user, the page's address, and the browser's cookies."""
    with Provider() as provider:
        user = User(tmp_path_factory.mktemp("web"), provider)
        with serving(user) as link:
            with window(browser) as page:
                page.goto(link)
                page.get_by_label("Message").wait_for()
                found = user, page.url, page.context.storage_state()
            yield found


@pytest.fixture
def person(signed_in):
    signed_in[0].provider.script.clear()
    return signed_in[0]


@pytest.fixture
def page(browser, signed_in):
    with window(browser, storage_state=signed_in[2]) as opened:
        opened.goto(signed_in[1])
        yield opened
