"""What the record's tests and benchmarks set up on the lab host."""

import json
from contextlib import contextmanager

from tests.e2e.driving import supervise

CONFIG = "/etc/appliance/config.json"
PYTHON = "/opt/appliance/current/bin/python"


def install_rsyslog(lab):
    """Unpacked and not installed, so that the host gains no service."""
    lab.run(
        """set -e
        [ ! -e /usr/sbin/rsyslogd ] || exit 0
        cd "$(mktemp -d)"
        apt-get update -qq
        apt-get download -qq rsyslog rsyslog-gnutls libestr0 libfastjson4 liblognorm5
        for package in *.deb; do dpkg-deb --fsys-tarfile "$package" | tar x -C / --keep-directory-symlink ./usr; done
        ldconfig
        """
    )


@contextmanager
def configured(lab, programs, record, granted=()):
    """As if the installer had run with this `record` section, for the programs that read it."""
    before = lab.run(f"cat {CONFIG}").stdout
    config = json.loads(before)
    config["record"] = config.get("record", {}) | record
    config["network"]["private_destinations"] += granted
    lab.put(CONFIG, json.dumps(config))
    try:
        supervise(lab, "restart", " ".join(programs))
        lab.wait_until_healthy()
        yield
    finally:
        lab.put(CONFIG, before)
        supervise(lab, "restart", " ".join(programs))
        lab.wait_until_healthy()


def append_large_events(org, megabytes):
    """Through the daemon's socket, until it refuses. Returns why it did."""
    program = f"""
from appliance.audit.events import WorkspacePaused
from appliance.wire.audit import Append, ask
refused = {{}}
for size, count in [(1 << 20, {megabytes}), (1 << 14, 64), (1, 64)]:
    for _ in range(count):
        if refused := ask(Append([WorkspacePaused(chain="{org.id}", org="{org.name}", reason="x" * size)])):
            break
print(*refused.values())
"""
    return org.lab.run(f"{PYTHON} -", stdin=program.encode()).stdout.strip()
