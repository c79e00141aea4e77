import gc

import pytest
from hypothesis import HealthCheck, settings
from twisted.logger import LogLevel, formatEventAsClassicLogText, globalLogPublisher

# The same examples on every run, and no deadline, so that the result depends only on the code.
settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=2000)

# These run in a lab of their own once the rest are done, so that both lanes take about as long.
IN_THE_SECOND_LAB = ("test_computer", "test_devcontainers", "test_docker", "test_images", "test_packages")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked `long`")
    parser.addoption("--lane", choices=["shared", "second", "rest"], help="a part of the tests, as test.sh runs them")


def pytest_configure(config):
    settings.load_profile("long" if config.getoption("--long") else "quick")


def pytest_collection_modifyitems(config, items):
    def chosen(item):
        in_lab = "second" if item.path.name.startswith(IN_THE_SECOND_LAB) else "shared"
        lane = in_lab if "lab" in item.fixturenames else "rest"
        in_time = config.getoption("--long") or not item.get_closest_marker("long")
        return in_time and config.getoption("--lane") in (None, lane)

    config.hook.pytest_deselected(items=[item for item in items if not chosen(item)])
    items[:] = filter(chosen, items)


def pytest_collection_finish():
    # Every test ends with a collection, which need not visit the imported modules again.
    gc.freeze()


@pytest.fixture(autouse=True)
def logged_errors():
    """Fails a test during which Twisted logged an error, as it does for a failure that nothing handled.

    A test that expects one asks for this list, checks it and clears it.
    """
    errors = []

    def observe(event):
        if event.get("log_level") in (LogLevel.error, LogLevel.critical):
            errors.append(event)

    globalLogPublisher.addObserver(observe)
    yield errors
    gc.collect()  # A Deferred reports its failure only when it is collected.
    globalLogPublisher.removeObserver(observe)
    if errors:
        report = "".join(formatEventAsClassicLogText(event) or "" for event in errors)
        pytest.fail(f"Twisted logged an error:\n{report}", pytrace=False)
