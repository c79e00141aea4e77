"""Vite's own starter app, as `npm create vite` makes it, with its packages and a Node that is new enough."""

import platform
import subprocess
from pathlib import Path

from tests.lab import cache
from tests.lab.commands import LabError, call

CREATE = "create-vite@9.4.1"
NODE = f"node-linux-{'arm64' if platform.machine() == 'aarch64' else 'x64'}"


def _build(directory):
    call("npm", "install", "--prefix", directory / "tools", "--ignore-scripts", CREATE, f"{NODE}@24")
    node = directory / f"tools/node_modules/{NODE}/bin/node"
    call(node, "tools/node_modules/.bin/create-vite", "app", "--template=vanilla", "--no-interactive", cwd=directory)
    call("npm", "install", "--ignore-scripts", "--no-package-lock", "--force", cwd=directory / "app")
    node.rename(directory / "node")
    call("tar", "-c", "-f", "vite.tar", "app", "node", cwd=directory)


def put_vite_app(workspace):
    """It is then ~/app, and Node is ~/node."""
    layer = cache.layer("vite", Path(__file__).read_text(), _build)
    with (layer / "vite.tar").open("rb") as archive:
        unpacking = workspace.lab.spawn(workspace.command("tar -x"), stdin=archive, stderr=subprocess.STDOUT)
        said, _ = unpacking.communicate(timeout=120)
    if unpacking.returncode:
        raise LabError(f"the Vite app could not be unpacked:\n{said.decode()}")
