"""The installed host: a cached run of the real installer, with the working tree's code laid over it."""

import os
import shutil
import time
from pathlib import Path

from tests.lab import cache, checkout
from tests.lab.commands import LabError

INSTALLER_INPUTS = [
    *("install.sh", "requirements.txt", "requirements-installer.txt", "pyproject.toml", "roles", "units", "images"),
    *("appliance/install", "appliance/config.py", "appliance/paths.py", "tests/lab/inventory.yaml"),
]
UNITS = "appliance-hostd.service appliance.service"
INSTALL = "cd /root/appliance && ./install.sh -i /root/inventory.yaml"

# Every lab makes its own keys, pool, database and record. The units wait for the working tree's code.
FORGET_THIS_HOST = f"""
set -e
systemctl disable --now {UNITS}
apt-get clean
rm -rf /root/appliance /root/.cache /tmp/* /var/tmp/* /var/log/journal/*
find /var/log -type f -path '/var/log/appliance/*' -delete
"""

RUN_WORKING_TREE = """
set -e
appliance-daemons stop
python=/opt/appliance/current/bin/python
packages=$($python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
cd /root/appliance
# Only modules are replaced: the release also holds data that its wheel gathered from elsewhere in the tree.
find "$packages/appliance" "$packages/daemons" -name '*.py' -not -path '*/install/data/*' -delete
rm -r "$packages/daemons/control/migrations"
cp --recursive --no-preserve=mode appliance daemons "$packages"
$python -m compileall -q -f "$packages/appliance" "$packages/daemons"
appliance-daemons start
"""

SEED = """
set -e
appliance egress allow allowed.test --org acme
appliance egress allow '*.allowed.test' --org acme
printf %s sk-ant-LABSECRET-acme | appliance credential set anthropic --org acme
printf %s sk-LABSECRET-acme | appliance credential set openai --org acme
printf %s AIza-LABSECRET-acme | appliance credential set gemini --org acme
appliance github connect --app-id 4242 --key /root/github-app.pem
appliance repo bind acme --org acme
appliance repo bind globex --org globex
appliance repo grant acme/app --org acme
api() { curl --silent --fail --unix-socket /run/appliance/control/operator.sock "http://api/v1/$1" "${@:2}"; }
api ca.crt | tee /usr/local/share/ca-certificates/appliance.crt >> /etc/ssl/certs/ca-certificates.crt
ln -sf /usr/local/share/ca-certificates/appliance.crt "/etc/ssl/certs/$(api ca.crt | openssl x509 -noout -hash).0"
for member in dev@acme.test admin@acme.test auditor@acme.test dev@globex.test; do
    secret=$(api "orgs/-/members/$member/link" -X POST | sed -E 's/.*#([^"]+)".*/\\1/')
    api links/use --json "{\\"secret\\": \\"$secret\\", \\"password\\": \\"correct-horse-lab\\"}" > /dev/null
    api "orgs/-/sessions?member=$member" -X DELETE
done
"""

DIAGNOSE = """
appliance status
journalctl --no-pager --lines 60 --unit 'appliance*'
tail --lines 30 /var/log/appliance/*.log
"""


def layer(blank, new_blank_lab):
    if wanted := os.environ.get("APPLIANCE_LAB_REUSE"):
        for built in cache.versions("installed"):
            if wanted in ("1", built.name):
                built.touch()
                return built
    packages = (blank / "root/var/lib/dpkg/status").read_text()
    inputs = [blank, packages, checkout.digest(*INSTALLER_INPUTS), INSTALL, FORGET_THIS_HOST]
    return cache.layer("installed", inputs, lambda directory: _build(directory, new_blank_lab()))


def _build(directory, lab):
    with lab:
        install(lab)
        lab.run(FORGET_THIS_HOST)
        lab.shut_down()
        for part in ("root", "volumes"):
            (lab.plan.disk / part).rename(directory / part)
    _remove_state(directory / "volumes/appliance")


def install(lab):
    done = lab.run(f"exec 2>&1\n{INSTALL}", check=False, timeout=900)
    if done.returncode:
        raise LabError(f"install.sh failed:\n{done.stdout}{_evidence(lab)}")


def _evidence(lab):
    return lab.run(f"exec 2>&1\n{DIAGNOSE}", check=False).stdout


def _remove_state(state):
    """Keep the images, and the empty folders that the installer made, with their owners and modes."""
    for entry in state.iterdir():
        if entry.name != "images":
            for path in list(entry.iterdir()) if entry.is_dir() else [entry]:
                remove = shutil.rmtree if path.is_dir() else Path.unlink
                remove(path)


def bring_up(lab):
    if lab.systemd:
        lab.run(f"systemctl enable {UNITS}")
        run_working_tree(lab)
    else:
        # With no systemd, only the installer starts the daemons, so there is nothing to gain from a layer.
        install(lab)
    lab.run(SEED)
    if os.environ.get("APPLIANCE_LAB_THIN"):
        lab.run("fstrim /var/lib/appliance/pool")


def is_present(lab):
    return lab.run("test -e /opt/appliance/current", check=False).returncode == 0


def run_working_tree(lab):
    lab.run(RUN_WORKING_TREE)
    wait_until_healthy(lab)


def wait_until_healthy(lab, seconds=60):
    deadline = time.monotonic() + seconds
    while lab.run("appliance status", check=False).returncode:
        if time.monotonic() > deadline:
            raise LabError(f"the appliance was not healthy after {seconds} s:\n{_evidence(lab)}")
        time.sleep(0.25)
