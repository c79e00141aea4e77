"""Facts about the machine that more than one step needs."""

import re
from pathlib import Path

from appliance.install.host.files import text_or_empty


def runs_systemd() -> bool:
    return text_or_empty(Path("/proc/1/comm")).strip() == "systemd" and Path("/run/systemd/system").is_dir()


def mounts() -> dict[Path, str]:
    """Each mount point, with the type of the filesystem that is on top there."""
    rows = [line.split() for line in text_or_empty(Path("/proc/self/mounts")).splitlines()]
    return {Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), row[1])): row[2] for row in rows}
