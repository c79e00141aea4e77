"""The root filesystem of a blank host, configured as a company with its own mirrors would hand it over."""

import shutil
from pathlib import Path

from tests.lab import addresses, cache, packages
from tests.lab.commands import call
from tests.lab.registries.apt import SUITE

CA = "usr/local/share/ca-certificates/lab-ca.crt"
KEYRING = "usr/share/keyrings/lab-archive-keyring.gpg"
NPMRC = f"registry=https://{addresses.NPM}/\n"
FILES = {
    "etc/hostname": f"{addresses.HOSTNAME}\n",
    "etc/hosts": f"127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {addresses.HOSTNAME}\n",
    "etc/resolv.conf": f"nameserver {addresses.OUTSIDE}\n",
    "etc/apt/sources.list.d/lab.sources": (
        f"Types: deb\nURIs: http://{addresses.APT}\nSuites: {SUITE}\nComponents: main\nSigned-By: /{KEYRING}\n"
    ),
    "etc/pip.conf": f"[global]\nindex-url = https://{addresses.PYPI}/simple\n",
    "etc/npmrc": NPMRC,
    "root/.npmrc": NPMRC,
}
# Timers would run apt or trim disks in the middle of a test, and there is no console to log in on.
MASKED_UNITS = [
    *("apt-daily.timer", "apt-daily-upgrade.timer", "e2scrub_all.timer", "e2scrub_reap.service"),
    *("fstrim.timer", "console-getty.service"),
]


def layer(keys, repository):
    inputs = [packages.BLANK_HOST, keys, SUITE, Path(__file__).read_text()]
    return cache.layer("blank", inputs, lambda directory: _build(directory / "root", keys, repository))


def _build(root, keys, repository):
    source = f"deb [trusted=yes] copy://{repository / addresses.APT} {SUITE} main"
    call(
        *("unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
        *("mmdebstrap", "--mode=root", "--variant=apt", f"--include={','.join(packages.BLANK_HOST)}"),
        *("--dpkgopt=force-unsafe-io", SUITE, root, source),
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
    )
    (root / "etc/apt/sources.list").unlink()
    for name, content in FILES.items():
        (root / name).write_text(content)
    shutil.copy(keys / "archive.gpg", root / KEYRING)
    shutil.copy(keys / "ca.crt", root / CA)
    call("chroot", root, "/usr/sbin/update-ca-certificates", env={"PATH": "/usr/sbin:/usr/bin"})
    for unit in MASKED_UNITS:
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
