"""Windows CPython under Debian's Wine, in a root of their own in the outside world."""

import os
import re
import shutil
import subprocess
import tomllib
from importlib.metadata import requires
from pathlib import Path

import psutil
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.lab import addresses, cache, checkout
from tests.lab.commands import call
from tests.lab.registries import apt

PROJECT = tomllib.loads((checkout.ROOT / "pyproject.toml").read_text())["project"]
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
WINE = "/usr/lib/wine/wine64"
# Services do not start in the boot that makes the disk.
BOOT = f"{WINE} winecfg -v win10; wineserver -k; wineserver -w; wineserver -p; {WINE} schtasks /delete /f /tn none || :"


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
    wanted, found = list(PROJECT["dependencies"]), set()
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


class Windows:
    """A user with no privileges, with the working tree's client installed in their own folder."""

    USER, UID = "Zoë Müller", 4100
    CLIENT = "AppData/Local/appliance-client"

    def __init__(self, lab, scratch):
        self._lab, self._scratch = lab, scratch
        self.drive = scratch / "home/.wine/drive_c"
        self.folder = self.drive / "users" / self.USER
        self.home = f"C:\\users\\{self.USER}"
        self.python = f"{self.home}/{self.CLIENT}/python.exe".replace("/", "\\")

    def __enter__(self):
        (self._scratch / "home").mkdir()
        os.chown(self._scratch / "home", self.UID, self.UID)
        (self._scratch / "resolv.conf").write_text(f"nameserver {addresses.OUTSIDE}\n")
        mounts = ["--ro-bind", root(), "/", "--bind", self._scratch / "home", "/home", "--dev", "/dev"]
        mounts += ["--ro-bind", self._scratch / "resolv.conf", "/etc/resolv.conf", "--perms", "1777", "--tmpfs", "/tmp"]
        sandbox = ["bwrap", "--unshare-pid", "--die-with-parent", "--proc", "/proc"]
        command = self._lab.outside_command(sandbox[0], *mounts, *sandbox[1:], "sh", "-c", "echo; cat")
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self._init = psutil.Process(self._holder.pid).children()[0].pid
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(self._inside("/home", "sh", "-ec", BOOT), check=True, timeout=600, **quiet)
        self._install()
        return self

    def __exit__(self, *_):
        self._holder.kill()
        self._holder.communicate()

    def _install(self):
        client = self.folder / self.CLIENT
        packages = client / "Lib/site-packages"
        shutil.copy(root() / "opt/bcryptprimitives.dll", self.drive / "windows/system32")
        # Wine has a C runtime of its own.
        shutil.copytree(python(), client, ignore=shutil.ignore_patterns("*.pdb", "api-ms-*", "ucrtbase.dll"))
        shutil.copytree(libraries(), packages, dirs_exist_ok=True)
        shutil.copytree(checkout.ROOT / "appliance", packages / "appliance", ignore=shutil.ignore_patterns("*.pyc"))
        call("chown", "-R", f"{self.UID}:{self.UID}", client)

    def _inside(self, folder, *words):
        variables = {"HOME": "/home", "USER": self.USER, "LANG": "C.UTF-8", "PATH": "/usr/bin", "WINEDEBUG": "-all"}
        return [
            *("nsenter", f"--target={self._init}", "--mount", "--pid", "--net", "--root"),
            *("setpriv", f"--reuid={self.UID}", f"--regid={self.UID}", "--clear-groups", "env", "-i", "-C", folder),
            *(f"{name}={value}" for name, value in variables.items()),
            # Wine's WMI ends the process that asks it. Without it, Python has another way to learn the version.
            *("WINEDLLOVERRIDES=mscoree,mshtml,wbemprox,winedbg.exe,winemenubuilder.exe=", *words),
        ]

    def command(self, *words):
        return self._inside(f"/home/.wine/drive_c/users/{self.USER}", WINE, *words)

    @property
    def appliance(self):
        return [self.python, "-I", "-c", "from appliance.cli.main import main; main()"]

    def run(self, *words, stdin="", status=0):
        """Its output and errors, which must fit in a pipe. Wine lets even a detached child keep that open."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(self.command(*words), **pipes, bufsize=0) as process:
            try:
                process.stdin.write(stdin.encode())
                process.stdin.close()
                process.wait(180)
            finally:
                process.kill()
            os.set_blocking(process.stdout.fileno(), False)
            said = (process.stdout.read() or b"").decode(errors="replace").replace("\r\n", "\n")
        assert process.returncode == status and "Traceback" not in said, (process.returncode, said)
        return said

    def processes(self):
        return [" ".join(each.cmdline()) for each in psutil.Process(self._init).children(recursive=True)]
