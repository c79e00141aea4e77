"""Entry point of the archive that roles run: `python3 steps.pyz STEP [--check] [NAME...]`."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from appliance.install.host.commands import SYSTEM_PATH
from appliance.install.host.image import ensure_image
from appliance.install.host.outcome import Outcome, report
from appliance.install.host.packages import ensure_packages
from appliance.install.host.preflight import preflight
from appliance.install.host.release import ensure_release
from appliance.install.host.request import read_request

STEPS: dict[str, Callable[..., Outcome]] = {
    "preflight": preflight,
    "packages": ensure_packages,
    "release": ensure_release,
    "image": ensure_image,
}


def main() -> None:
    os.environ["PATH"] = SYSTEM_PATH
    archive, step, *words = sys.argv
    names = [word for word in words if word != "--check"]
    report(lambda: STEPS[step](read_request(Path(archive)), "--check" in words, *names))
