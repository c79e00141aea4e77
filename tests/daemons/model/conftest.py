import logging
import subprocess

import pytest

from tests.daemons.model.harness import Rig, StandIns
from tests.lab.authority import NEW_KEY
from tests.lab.outside.services import models


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "providers.pem"
    names = "subjectAltName=" + ",".join(f"DNS:{host}" for host in models.HOSTS)
    command = ["openssl", "req", "-x509", *NEW_KEY, "-keyout", "-", "-subj", "/O=Test", "-addext", names]
    path.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    return path


@pytest.fixture(scope="session")
def stand_ins(certificate):
    with StandIns(certificate) as server:
        yield server
        server.shutdown()


@pytest.fixture
def make_rig(tmp_path, stand_ins, certificate, caplog):
    rigs = []
    yield lambda **options: rigs.append(Rig(tmp_path, stand_ins, certificate, **options)) or rigs[-1]
    for rig in rigs:
        rig.close()
        assert (rig.proxy.connections, rig.proxy.buffered) == (0, 0)
        assert "LABSECRET" not in repr(rig.record.events) + caplog.text
    assert [entry for entry in caplog.get_records("call") if entry.levelno >= logging.ERROR] == []


@pytest.fixture
def rig(make_rig):
    return make_rig()
