"""Runs the command line in an environment that has Ansible, made from the hashed pins and kept for next time.

install.sh runs this file on the bare system Python, so it imports only the standard library.
"""

import fcntl
import hashlib
import os
import pwd
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

PACKAGE_ROOT = Path(__file__).resolve().parents[2]
# Appended, so that the pinned libraries come before any that lie beside this package.
_LAUNCH = "import sys; sys.path.append(sys.argv.pop(1)); from appliance.cli.main import main; main()"

if __name__ == "__main__":
    sys.path.append(str(PACKAGE_ROOT))

from appliance.errors import ApplianceError  # noqa: E402
from appliance.install.distribution import data_directory  # noqa: E402
from appliance.install.host.layout import INSTALLER_CACHE  # noqa: E402
from appliance.install.host.virtualenv import create_virtualenv, install_pins  # noqa: E402


def has_installer_libraries() -> bool:
    needed = ["ansible", "publicsuffixlist", *(["hatchling"] if data_directory() == PACKAGE_ROOT else [])]
    return all(find_spec(name) for name in needed)


def run_with_installer_libraries(arguments: list[str]) -> NoReturn:
    python = str(_environment() / "bin" / "python")
    # -B, or root would leave bytecode in the operator's checkout.
    os.execv(python, [python, "-I", "-B", "-c", _LAUNCH, str(PACKAGE_ROOT), *arguments])


def _environment() -> Path:
    pins = data_directory() / "requirements-installer.txt"
    home = Path(pwd.getpwuid(os.geteuid()).pw_dir)
    cache = INSTALLER_CACHE if os.geteuid() == 0 else home / ".cache" / "appliance"
    environment = cache / hashlib.sha256(pins.read_bytes() + sys.version.encode()).hexdigest()[:12]
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (environment / "complete").exists():
            print("Fetching the installer's libraries", flush=True)
            create_virtualenv(environment, os.environ)
            install_pins(environment, pins, os.environ)
            (environment / "complete").touch()
    return environment


if __name__ == "__main__":
    try:
        run_with_installer_libraries(sys.argv[1:])
    except ApplianceError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
