"""An npm registry with one plain and one scoped package, the coding clients, and xterm.js."""

import base64
import hashlib
import json
import platform
import re
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from appliance.install import pins
from tests.lab import addresses, cache, checkout
from tests.lab.commands import call

CLAUDE_CODE, CODEX, GEMINI_CLI = "2.1.358", "0.177.4", "0.72.0"
_NODE = re.search(r"^LATER_NODE=(.*)", (checkout.ROOT / "roles/release/files/install-client").read_text(), re.M)[1]
_PLATFORM = "linux-arm64" if platform.machine() == "aarch64" else "linux-x64"
# The last version that is listed of each is its `latest`.
PACKAGES = [
    *("is-number", "@types/ms", f"node-{_PLATFORM}@{_NODE}"),
    *(f"@anthropic-ai/claude-code-{_PLATFORM}@{CLAUDE_CODE}", f"@anthropic-ai/claude-code@{CLAUDE_CODE}"),
    *(f"@openai/codex@{CODEX}-{_PLATFORM}", f"@openai/codex@{CODEX}"),
    *(f"@lydell/node-pty-{_PLATFORM}@1.1.0", "@lydell/node-pty@1.1.0", f"@google/gemini-cli@{GEMINI_CLI}"),
    *(re.sub(r"/-/.*-(.*)\.tgz", r"@\1", pin.path) for pin in pins.XTERM),
]
_INSTALLED_BY = (
    *("name", "version", "bin", "engines", "os", "cpu", "libc", "scripts"),
    *("dependencies", "optionalDependencies"),
)


def layer():
    return cache.layer("npm", [PACKAGES, Path(__file__).read_text()], _build)


def _build(directory):
    site, packages = directory / addresses.NPM, defaultdict(dict)
    with ThreadPoolExecutor(4) as pool:
        for manifest in pool.map(partial(_fetch, site), PACKAGES):
            packages[manifest["name"]][manifest["version"]] = manifest
    for name, versions in packages.items():
        document = {"name": name, "dist-tags": {"latest": list(versions)[-1]}, "versions": versions}
        (site / name / "index.json").write_text(json.dumps(document))


def _fetch(site, wanted):
    published = json.loads(call("npm", "view", "--json", wanted))
    name, version = published["name"], published["version"]
    location = f"{name}/-/{Path(name).name}-{version}.tgz"
    tarball = site / location
    tarball.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=site) as folder:
        call("npm", "pack", "--silent", "--ignore-scripts", f"{name}@{version}", cwd=folder)
        next(Path(folder).iterdir()).rename(tarball)
    with tarball.open("rb") as file:
        integrity = "sha512-" + base64.b64encode(hashlib.file_digest(file, "sha512").digest()).decode()
    dist = {"tarball": f"https://{addresses.NPM}/{location}", "integrity": integrity}
    return {key: published[key] for key in _INSTALLED_BY if key in published} | {"dist": dist}
