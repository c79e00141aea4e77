"""Vite's own starter app, as `npm create vite` makes it, with its packages and a Node that is new enough."""

import platform
import subprocess
import tempfile
from pathlib import Path

from tests.lab import cache
from tests.lab.commands import LabError, call

CREATE = "create-vite@9.4.1"
NODE = f"node-linux-{'arm64' if platform.machine() == 'aarch64' else 'x64'}"


def _build(directory):
    with tempfile.TemporaryDirectory(dir=directory) as folder:
        call("npm", "install", "--prefix", "tools", "--ignore-scripts", CREATE, f"{NODE}@24", cwd=folder)
        node = Path(folder, f"tools/node_modules/{NODE}/bin/node").rename(f"{folder}/node")
        call(node, "tools/node_modules/.bin/create-vite", "app", "--template=vanilla", "--no-interactive", cwd=folder)
        call("npm", "install", "--ignore-scripts", "--no-package-lock", "--force", cwd=f"{folder}/app")
        call("tar", "-c", "-f", directory / "vite.tar", "app", "node", cwd=folder)


def put_vite_app(workspace):
    """It is then ~/app, and Node is ~/node."""
    layer = cache.layer("vite", Path(__file__).read_text(), _build)
    with (layer / "vite.tar").open("rb") as archive:
        unpacking = workspace.lab.spawn(workspace.command("tar -x"), stdin=archive, stderr=subprocess.STDOUT)
        said, _ = unpacking.communicate(timeout=120)
    if unpacking.returncode:
        raise LabError(f"the Vite app could not be unpacked:\n{said.decode()}")
