"""Starting VS Code in a workspace."""

import signal

from appliance.door.origins import EDITOR, Site
from appliance.errors import Conflict
from appliance.paths import EDITOR_LAUNCHER, EDITOR_SOCKET
from appliance.text import inert
from appliance.wire import hostd
from appliance.wire.commands import Command

START_SECONDS = 60


def start(workspace_id: str, actor: str, file_transfer: bool, console: str) -> None:
    """Return once it answers on its socket. One that is running with these settings is left alone."""
    said = bytearray()

    def keep(data: bytes) -> None:
        said[:] = (said + data)[-1000:]

    launch = [EDITOR_LAUNCHER, EDITOR_SOCKET, "transfer" if file_transfer else "no-transfer"]
    # Its links to a port lead to that port's preview.
    previews = {"VSCODE_PROXY_URI": Site(workspace_id, EDITOR).origin(console).replace("//code-", "//{{port}}-", 1)}
    with Command(hostd.Exec(workspace_id, actor, launch, previews)) as command:
        command.feed([])
        try:
            exited = command.follow([keep, keep], START_SECONDS)
        except TimeoutError:
            command.signal(signal.SIGKILL)
            raise Conflict(f"the editor did not start within {START_SECONDS} seconds") from None
    if exited.status:
        raise Conflict(f"the editor could not start: {inert(exited.problem or said.decode(errors='replace').strip())}")
    hostd.dial(hostd.Dial(workspace_id, path=EDITOR_SOCKET)).close()
