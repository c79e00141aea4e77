"""Takes the appliance off this machine. Plain Python, since Ansible would be deleting itself as it ran."""

import grp
import os
import pwd
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from appliance import paths
from appliance.errors import Conflict
from appliance.install.host import layout
from appliance.install.host.commands import run, succeeds
from appliance.install.host.machine import mounts, runs_systemd

_UNITS = ("appliance.service", "appliance-hostd.service", "appliance-inbound.service")
_UNIT_FOLDER = Path("/etc/systemd/system")


def remove_appliance(*, purge: bool, show: Callable[[str], None]) -> None:
    """Every step can be repeated, and the program goes last, so an interrupted uninstall can be run again."""
    show("Stopping daemons and workspaces")
    _stop()
    left = [str(point) for point in mounts() if _is_ours(point)]
    if left:
        raise Conflict(f"still mounted: {', '.join(left)}; end what uses them, then uninstall again")
    if layout.HARDEN.exists():
        show("Undoing `harden`: inbound traffic, sshd and updates go back to this machine's own settings")
        run("sh", layout.HARDEN, "undo")
    for unit in _UNITS:
        _remove(_UNIT_FOLDER / unit)
        _remove(_UNIT_FOLDER / "multi-user.target.wants" / unit)
    if runs_systemd():
        run("systemctl", "daemon-reload")
    if purge:
        show("Deleting data, settings, logs and service users")
        _purge(show)
    show("Removing the program")
    for path in (paths.RUN, paths.ETC / "supervisor", layout.INSTALLER_CACHE, layout.DAEMONS):
        _remove(path)
    _remove(layout.COMMAND)
    _remove(paths.INSTALL)


def _stop() -> None:
    if layout.DAEMONS.exists():
        run(layout.DAEMONS, "stop")
    if layout.PYTHON.exists():
        run(layout.PYTHON, "-I", "-m", "daemons.hostd.halt", "--uninstall")
    if runs_systemd():
        succeeds("systemctl", "stop", "appliance-inbound.service")


def _is_ours(point: Path) -> bool:
    if point == paths.POOL:
        return paths.POOL_FILE.exists()
    return paths.RUN in point.parents or paths.STATE in point.parents


def _purge(show: Callable[[str], None]) -> None:
    if os.path.ismount(paths.POOL):
        show(f"{paths.POOL} is a filesystem of your own: it is left mounted, with the volumes in it")
    for child in list(paths.STATE.glob("*")):
        if not os.path.ismount(child):
            _remove(child)
    # It stays where it is a mount point, or holds one.
    with suppress(OSError):
        paths.STATE.rmdir()
    _remove(paths.ETC)
    _remove(layout.LOGS)
    for name in layout.SERVICE_USERS:
        if name in {user.pw_name for user in pwd.getpwall()}:
            run("userdel", name)
        if name in {group.gr_name for group in grp.getgrall()}:
            run("groupdel", name)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
