"""Starting VS Code in a workspace."""

import signal
from collections import defaultdict
from functools import partial
from threading import Semaphore

from appliance.door.origins import EDITOR, Site
from appliance.errors import Conflict, Throttled
from appliance.paths import EDITOR_LAUNCHER, EDITOR_SOCKET
from appliance.text import inert
from appliance.wire import hostd
from appliance.wire.commands import Command

START_SECONDS = 60
MOST_STARTS = 16
"""For one workspace. Each holds a thread here and in hostd for as long as the workspace likes, up to START_SECONDS."""
_turns = defaultdict[str, Semaphore](partial(Semaphore, MOST_STARTS))


def start(workspace_id: str, actor: str, file_transfer: bool, console: str) -> None:
    """Return once it answers on its socket. One that is running with these settings is left alone."""
    turns = _turns[workspace_id]
    if not turns.acquire(blocking=False):
        raise Throttled("the editor is being started already; try again in a moment")
    try:
        _launch(workspace_id, actor, file_transfer, console)
    finally:
        turns.release()


def _launch(workspace_id: str, actor: str, file_transfer: bool, console: str) -> None:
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
