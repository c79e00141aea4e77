"""The current git, git-lfs and gh, for a workspace whose image has Debian's."""

import subprocess
from pathlib import Path

from tests.lab import cache, conda
from tests.lab.commands import LabError, call

PINS = ["git=2.56.0", "git-lfs=3.7.1", "gh=2.102.0"]
PREFIX = "/opt/current"
SELECT = f"export PATH={PREFIX}/bin:$PATH; "
NOT_NEEDED = ["conda-meta", "include", "man", "lib/perl5", "share/doc", "share/man", "share/locale", "*.a"]

# These programs look for settings and CAs below their prefix. An installed git would find the system's.
UNPACK = f"""
set -e
mkdir -p {PREFIX}
tar -x -C {PREFIX}
ln -sf /etc/gitconfig {PREFIX}/etc/gitconfig
ln -sf /etc/ssl/certs/ca-certificates.crt {PREFIX}/ssl/cacert.pem
"""


def current_clients(lab, command):
    """Install them, and return the start of a script that selects them.

    `command(script, root=True)` gives the lab host's command line for a script, as `Workspace.command` does.
    """
    with (_archive_layer() / "clients.tar").open("rb") as archive:
        unpacking = lab.spawn(command(UNPACK, root=True), stdin=archive, stderr=subprocess.STDOUT)
        said, _ = unpacking.communicate(timeout=120)
    if unpacking.returncode:
        raise LabError(f"the current clients could not be unpacked:\n{said.decode()}")
    return SELECT


def prefix():
    """On this machine, where gh and git-lfs run as they are."""
    return conda.layer("clients", PINS, used_at=PREFIX)


def _archive_layer():
    programs = prefix()
    left_out = [f"--exclude=./{pattern}" for pattern in NOT_NEEDED]
    return cache.layer(
        "clients-archive",
        [programs, Path(__file__).read_text()],
        lambda directory: call("tar", "-c", "-f", directory / "clients.tar", "-C", programs, *left_out, "."),
    )
