import logging

import pytest

from tests.daemons.packages.harness import Rig


@pytest.fixture
def make_rig(caplog, tmp_path_factory):
    """Each stands for one run of the daemon, on the same disk."""
    rigs, folder = [], tmp_path_factory.mktemp("rig")

    def make(**options):
        if rigs:
            rigs.pop().close()
        rigs.append(Rig(folder, **options))
        return rigs[0]

    yield make
    for rig in rigs:
        rig.close()
    assert [entry for entry in caplog.get_records("call") if entry.levelno >= logging.ERROR] == []


@pytest.fixture
def rig(make_rig):
    return make_rig()
