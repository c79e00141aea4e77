"""Windows CPython under Debian's Wine, in a root of their own in the outside world."""

import os
import re
import tomllib
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.lab import cache, checkout
from tests.lab.commands import call
from tests.lab.registries import apt

PYTHON = "3.13"
WINDOWS = {
    "sys_platform": "win32", "platform_system": "Windows", "os_name": "nt", "platform_machine": "AMD64",
    "python_version": PYTHON, "python_full_version": f"{PYTHON}.0",
}  # fmt: skip
# Wine 8 lacks this library, and everything that is built with Rust asks it for random bytes.
RANDOM_BYTES = """
cd /tmp && echo > empty.s && x86_64-w64-mingw32-as empty.s -o empty.o
printf 'LIBRARY bcryptprimitives.dll\\nEXPORTS\\nProcessPrng = advapi32.SystemFunction036\\n' > random.def
x86_64-w64-mingw32-ld --shared --entry 0 -o /opt/bcryptprimitives.dll empty.o random.def
"""


def root():
    packages = ["wine64", "wine", "binutils-mingw-w64-x86-64", "util-linux", "ca-certificates"]

    def build(directory):
        call(
            *("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
            *("mmdebstrap", "--mode=root", "--variant=essential", f"--include={','.join(packages)}"),
            *("--dpkgopt=force-unsafe-io", apt.SUITE, directory / "root", "-"),
            input=apt._debian_sources(),
        )
        call("chroot", directory / "root", "/bin/sh", "-ec", RANDOM_BYTES)

    return cache.layer("wine", [packages, apt.SUITE, RANDOM_BYTES], build) / "root"


def python():
    kind, pin = "windows-python", f"python={PYTHON}"

    def build(directory):
        downloads = str(cache.DOWNLOADS / "conda" / kind)
        call(
            *("micromamba", "create", "--yes", "--quiet", "--platform", "win-64", "--prefix", directory / "prefix"),
            *("--override-channels", "--channel", "conda-forge", pin),
            env=os.environ | {"MAMBA_ROOT_PREFIX": downloads, "HOME": downloads},
        )

    return cache.layer(kind, [pin], build) / "prefix"


def _clients_pins():
    """The base install's part of the pins, as Windows reads their markers."""
    pinned = re.findall(r"(?m)^(\w.*?) *\\$", (checkout.ROOT / "requirements.txt").read_text())
    pins = {pin.name: pin for pin in map(Requirement, pinned) if not pin.marker or pin.marker.evaluate(WINDOWS)}
    wanted, found = tomllib.loads((checkout.ROOT / "pyproject.toml").read_text())["project"]["dependencies"], set()
    while wanted:
        each = Requirement(wanted.pop())
        name = canonicalize_name(each.name)
        if name not in found and (not each.marker or each.marker.evaluate(WINDOWS | {"extra": ""})):
            found.add(name)
            if not pins[name].marker or pins[name].marker.evaluate():
                wanted += requires(name) or ()
    return sorted(f"{name}{pins[name].specifier}" for name in found)


def libraries():
    pins = _clients_pins()
    options = [
        "--no-deps",
        "--no-compile",
        "--ignore-requires-python",
        "--only-binary",
        ":all:",
        "--platform",
        "win_amd64",
    ]

    def build(directory):
        install = ("/usr/bin/python3", "-m", "pip", "install", "--target", directory / "site-packages")
        call(*install, *options, "--python-version", PYTHON, *pins)

    return Path(cache.layer("windows-libraries", [pins, options, PYTHON], build)) / "site-packages"
