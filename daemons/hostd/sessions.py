"""Running one command in a workspace for a caller, who gets the command's own streams.

The workspace is never given a descriptor of the caller's: a host terminal or file would be a way out.
"""

import os
import re
import select
import signal
from contextlib import ExitStack, suppress
from secrets import token_hex

from appliance.audit.events import CommandEnded, CommandStarted
from appliance.errors import Conflict, Forbidden, Invalid, Unavailable
from appliance.wire import audit
from appliance.wire.codec import Channel
from appliance.wire.hostd import Attended, Done, Exec, Exited, Signal
from daemons.common.notes import Notes
from daemons.hostd import oci, runc
from daemons.hostd.bundle import environment, first_uid
from daemons.hostd.running import Workspace

LONGEST_ARGUMENT = 128 * 1024 - 1
"""The kernel's limit."""
# By habit from ssh, the first word may be a whole command line or `KEY=secret`.
_PROGRAM_ENDS = re.compile(r"[\s=]")
_CANNOT_RUN = {"executable file not found": 127, "no such file": 127, "permission denied": 126}


def _check(request: Exec) -> None:
    for text in (*request.command, *request.env.values()):
        if "\0" in text or len(text.encode()) > LONGEST_ARGUMENT:
            raise Invalid(f"an argument or variable may hold no NUL and at most {LONGEST_ARGUMENT} bytes")
    for name in request.env:
        if not name or "=" in name or "\0" in name:
            raise Invalid(f"{name[:80]!r} cannot be the name of a variable")


def _start(workspace: Workspace, request: Exec, command: list[str], closing: ExitStack) -> tuple[int, list[int]]:
    spec, image = workspace.spec, workspace.image
    process = oci.process(command, environment(spec, image) | request.env, image.uid, image.gid, image.home)
    process["user"]["additionalGids"] = image.groups
    if request.terminal:
        pid, master = runc.execute_on_terminal(spec.id, process, *request.terminal)
        os.set_inheritable(master, False)
        closing.callback(os.close, master)
        return pid, [master]
    pipes = [os.pipe(), os.pipe()[::-1], os.pipe()[::-1]]
    for inner, outer in pipes:
        closing.callback(os.close, inner)
        closing.callback(os.close, outer)
        # So that the command can reopen them as /dev/stdout and the like.
        os.fchown(inner, first_uid(spec) + image.uid, first_uid(spec) + image.gid)
    return runc.execute(spec.id, process, [inner for inner, _ in pipes]), [outer for _, outer in pipes]


def _follow(channel: Channel, pid: int, spare_background: bool, unattended: set[int]) -> int:
    """Pass on the caller's signals until the command ends. A caller that goes away hangs it up."""
    handle = os.pidfd_open(pid)
    poller = select.poll()
    poller.register(handle, select.POLLIN)
    poller.register(channel.connection, select.POLLIN)
    send = os.killpg
    while handle not in dict(poller.poll()):
        try:
            message = channel.receive()
        except OSError:
            poller.unregister(channel.connection)
            message, send = Signal(signal.SIGHUP), os.kill if spare_background else os.killpg
        if isinstance(message, Attended):
            (unattended.discard if message.attended else unattended.add)(pid)
        if isinstance(message, Signal) and message.number in signal.valid_signals():
            with suppress(ProcessLookupError):
                send(pid, message.number)
    os.close(handle)
    unattended.discard(pid)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return 128 - status if status < 0 else status


def run_session(channel: Channel, workspace: Workspace, request: Exec, notes: Notes) -> Exited:
    _check(request)
    workspace.entries += 1
    if workspace.paused:
        raise Conflict("the workspace is paused because the storage pool is nearly full; see `appliance status`")
    if workspace.image.uid == 0 and not workspace.spec.sudo:
        raise Forbidden("its image's user is root, which its profile does not allow; use an image with another user")
    command = request.command or [workspace.image.shell, "-l"]
    if request.through_shell:
        command = [workspace.image.shell, "-c", *request.command]
    identity = workspace.identity | {"actor": request.actor, "session": token_hex(8)}
    audit.record(
        CommandStarted(**identity, program=_PROGRAM_ENDS.split(command[0][:256])[0], terminal=bool(request.terminal))
    )
    with ExitStack() as closing:
        try:
            pid, streams = _start(workspace, request, command, closing)
        except Unavailable as error:
            status = next((code for words, code in _CANNOT_RUN.items() if words in str(error)), 126)
            notes.add(CommandEnded(**identity, outcome="error", reason="it could not be started", status=status))
            return Exited(status, str(error).rpartition("unable to start container process: ")[2])
        with suppress(OSError):
            channel.send(Done(), streams)
    status = _follow(channel, pid, request.spare_background, workspace.unattended)
    notes.add(CommandEnded(**identity, status=status))
    return Exited(status)
