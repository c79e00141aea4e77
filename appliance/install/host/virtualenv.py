"""Python environments filled from hashed pins, through the index that this machine's pip is set to use."""

import sys
from collections.abc import Mapping
from pathlib import Path

from appliance.install.host.commands import run


def create_virtualenv(path: Path, env: Mapping[str, str]) -> None:
    failure = "cannot make a Python environment; on Debian and Ubuntu, run `apt-get install python3-venv`"
    run(sys.executable, "-I", "-m", "venv", "--clear", path, env=env, failure=failure)


def install_pins(path: Path, pins: Path, env: Mapping[str, str]) -> None:
    # An isolated build would fetch its tools by name, unpinned.
    failure = "pip could not install the pinned libraries; check this machine's pip configuration and proxy"
    pip_install(path, "--require-hashes", "--no-build-isolation", "--requirement", pins, env=env, failure=failure)


def pip_install(path: Path, *arguments: str | Path, env: Mapping[str, str], failure: str) -> None:
    options = ["--quiet", "--no-input", "--disable-pip-version-check", "--no-cache-dir", "--no-compile", "--no-deps"]
    run(path / "bin" / "python", "-I", "-m", "pip", "install", *options, *arguments, env=env, failure=failure)
