import logging

import pytest

from tests.daemons.egress.harness import Rig


@pytest.fixture
def make_rig(caplog):
    rigs = []
    yield lambda **options: rigs.append(Rig(**options)) or rigs[-1]
    for rig in rigs:
        rig.close()
        assert rig.proxy.connections == 0
    assert [entry for entry in caplog.get_records("call") if entry.levelno >= logging.ERROR] == []


@pytest.fixture
def rig(make_rig):
    return make_rig()
