"""Signs that a workspace is in use. They are read from the kernel, so they outlast a restart of hostd."""

from contextlib import suppress
from pathlib import Path

import psutil

from appliance.errors import Conflict
from appliance.paths import EDITOR_SOCKET
from appliance.wire.hostd import Activities, Activity
from daemons.hostd import cgroups
from daemons.hostd.bundle import FIRST_UID
from daemons.hostd.running import Workspace
from daemons.hostd.workspaces import Workspaces

_TCP_ESTABLISHED, _UNIX_CONNECTED = "01", "03"


def observe(workspaces: Workspaces, workspace_ids: list[str]) -> Activities:
    found = {}
    for workspace_id in workspace_ids:
        with suppress(Conflict, OSError):
            workspace = workspaces.get(workspace_id)
            tables = Path(f"/proc/{workspace.init.pid}/net")
            # A paused one is in the middle of a write.
            busy = (
                workspace.paused or _runs_a_command(workspace) or _editor_is_open(tables) or _host_is_connected(tables)
            )
            found[workspace_id] = Activity(cgroups.use_of(workspace_id)[0], workspace.entries, busy)
    return Activities(found)


def _runs_a_command(workspace: Workspace) -> bool:
    """A command's parent is on the host, while whatever it leaves behind passes to the workspace's init."""
    inside = cgroups.processes(workspace.spec.id)
    for pid in inside - {workspace.init.pid} - workspace.unattended:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).ppid() not in inside:
                return True
    return False


def _editor_is_open(tables: Path) -> bool:
    with (tables / "unix").open(errors="replace") as rows:
        return any(row.split()[5::2] == [_UNIX_CONNECTED, EDITOR_SOCKET] for row in rows)


def _host_is_connected(tables: Path) -> bool:
    """For a preview, a forwarded port or a broker. Such a socket's owner is a user of the host."""
    names, counts = (row.split() for row in (tables / "snmp").read_text().splitlines() if row.startswith("Tcp:"))
    # Listing them has the kernel walk the connections of the whole host.
    if counts[names.index("CurrEstab")] == "0":
        return False
    for table in tables.glob("tcp*"):
        with table.open() as rows:
            if any(row[3] == _TCP_ESTABLISHED and int(row[7]) < FIRST_UID for row in map(str.split, rows)):
                return True
    return False
