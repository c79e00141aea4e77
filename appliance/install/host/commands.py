"""Runs other programs."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from appliance.errors import Unavailable
from appliance.install.host.addresses import hosts_only

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LINES_SHOWN = 15


def run(*command: str | Path, env: Mapping[str, str] | None = None, failure: str | None = None) -> str:
    """Returns standard output. A failure is reported by its last lines, then by what `failure` says of it."""
    try:
        done = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise Unavailable(f"cannot run {command[0]}: {error.strerror}") from None
    if done.returncode:
        lines = hosts_only(done.stderr or done.stdout).strip().splitlines()[-_LINES_SHOWN:]
        summary = failure or f"{Path(command[0]).name} failed with status {done.returncode}"
        raise Unavailable("\n".join([f"{summary}:", *lines]))
    return done.stdout


def output_or_none(*command: str | Path, env: Mapping[str, str] | None = None) -> str | None:
    try:
        return run(*command, env=env)
    except Unavailable:
        return None


def succeeds(*command: str | Path) -> bool:
    return output_or_none(*command) is not None
