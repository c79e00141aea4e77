"""What the gate asks of control: a second person's approval, and commands run in a throwaway workspace."""

import os
import select
import signal
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from secrets import token_hex

from appliance.approvals import APPROVAL_SECONDS
from appliance.errors import ApplianceError, Conflict, NotFound, Unavailable
from appliance.names import SYSTEM
from appliance.wire import hostd
from appliance.wire.calls import Done, Failed
from appliance.wire.codec import Channel, Message, closing_all, decoder_for
from appliance.wire.commands import READ_BYTES, Command
from appliance.wire.git import AskApproval, CheckRan, RunCheck, SpendApproval, Standing
from daemons.common.process import peer_name
from daemons.common.threads import in_background
from daemons.control.context import Context
from daemons.control.directory import PRESENT, THROWAWAY_PREFIX, Actor, Place, Workspace
from daemons.control.inbox import Inbox, Request
from daemons.control.workspaces import Workspaces

KIND = "push"
CHECKOUT_SECONDS = 600
SHOWN_BYTES = 4000
SHOWN_LINES = 30
_VERBS = decoder_for(AskApproval | SpendApproval | RunCheck)

# The files are exactly what was pushed: none of the push's own attributes applies.
_CHECK_OUT = """
git init --quiet --initial-branch=pushed checkout && cd checkout && mkdir -p .git/info
echo '* -text -filter -ident -working-tree-encoding' > .git/info/attributes
git index-pack --stdin > /dev/null && echo "$1" > .git/shallow && git reset --quiet --hard "$1"
"""


def _content(descriptor: int) -> Iterator[bytes]:
    position = 0
    while piece := os.pread(descriptor, READ_BYTES, position):
        position += len(piece)
        yield piece


class PushChecks:
    def __init__(self, context: Context, inbox: Inbox, workspaces: Workspaces) -> None:
        self._context = context
        self._store = context.store
        self._directory = context.directory
        self._inbox = inbox
        self._workspaces = workspaces
        self._in_use: set[str] = set()
        self.finished = threading.Event()

    def serve(self, connection: socket.socket) -> None:
        with Channel(connection, _VERBS) as channel, suppress(OSError), closing_all() as passed:
            if peer_name(connection) == "git":
                channel.send(self._answer(channel.receive(passed), connection, passed))

    def _answer(
        self, verb: AskApproval | SpendApproval | RunCheck, connection: socket.socket, passed: list[int]
    ) -> Message:
        try:
            if isinstance(verb, SpendApproval):
                self._store.execute("DELETE FROM held_pushes WHERE request_id = ?", verb.request)
                return Done()
            workspace = self._directory.place_of(verb.workspace_id)
            if workspace is None:
                raise NotFound("the workspace has been removed")
            if isinstance(verb, AskApproval):
                return self.standing(workspace, verb)
            return self._run(workspace, verb, passed[0], connection)
        except ApplianceError as error:
            return Failed(error.status, str(error))

    def standing(self, workspace: Place, asked: AskApproval) -> Standing:
        def find() -> Request | None:
            statement = (
                "SELECT requests.* FROM requests JOIN held_pushes ON id = request_id "
                "WHERE workspace_id = ? AND subject = ? AND state = 'allowed' AND decided > ?"
            )
            approved = self._store.rows(Request, statement, workspace.id, asked.subject, time.time() - APPROVAL_SECONDS)
            return approved[0] if approved else self._inbox.standing(workspace, KIND, asked.subject)

        with self._store.transaction():
            request = find()
            if request is None and asked.detail is not None:
                self._inbox.ask(workspace, KIND, asked.subject, asked.summary)
                if request := find():
                    self._store.put("held_pushes", (request.id, asked.detail))
        return Standing(request.state, request.id, request.decided_by) if request else Standing("none")

    def detail(self, request: Request) -> str | None:
        detail: str | None = self._store.value("SELECT detail FROM held_pushes WHERE request_id = ?", request.id)
        return detail

    def _run(self, pusher: Place, check: RunCheck, pack: int, caller: socket.socket) -> CheckRan:
        """Each command gets a workspace of its own, so that pushed code which one runs cannot sway the next."""
        name = THROWAWAY_PREFIX + token_hex(6)
        self._in_use.add(name)
        try:
            org, owner = self._directory.org_of(pusher.org_id), self._directory.owner(pusher)
            workspace = self._workspaces.create(Actor(SYSTEM), org, name, owner)
            checkout = hostd.Exec(workspace.id, SYSTEM, ["sh", "-ec", _CHECK_OUT, "sh", check.commit])
            ran = _execute(checkout, _content(pack), CHECKOUT_SECONDS, caller)
            if ran.status:
                raise Conflict(f"the commit could not be checked out (status {ran.status})")
            script = f"cd checkout || exit 126\n{check.command.line}"
            command = hostd.Exec(workspace.id, SYSTEM, ["bash", "-eo", "pipefail", "-c", script], {"CI": "true"})
            return _execute(command, (), check.command.seconds, caller)
        except TimeoutError as error:
            raise Unavailable(f"{check.name} was stopped after {error}") from None
        finally:
            self._in_use.discard(name)
            self.finished.set()

    def remove_throwaways(self) -> None:
        """Those that have served, and any that a crash left."""
        statement = f"SELECT * FROM workspaces WHERE name LIKE '{THROWAWAY_PREFIX}%' AND {PRESENT}"
        for workspace in self._store.rows(Workspace, statement):
            if workspace.name not in self._in_use:
                self._workspaces.remove(Actor(SYSTEM), workspace)


def _execute(request: hostd.Exec, stdin: Iterable[bytes], seconds: float, caller: socket.socket) -> CheckRan:
    """Return its status, and the last whole lines that it printed."""
    output = bytearray()

    def keep(data: bytes) -> None:
        output.extend(data)
        if len(output) > SHOWN_BYTES:
            del output[: output.find(b"\n", -SHOWN_BYTES) + 1 or len(output)]

    def end_with_caller(watched: socket.socket) -> None:
        with watched:
            poller = select.poll()
            poller.register(watched, select.POLLIN)
            poller.poll()
        command.signal(signal.SIGKILL)

    with Command(request) as command:
        in_background(end_with_caller, caller.dup())
        command.feed(stdin)
        try:
            status = command.follow([keep, keep], seconds).status
        except TimeoutError:
            command.signal(signal.SIGKILL)
            raise TimeoutError(f"{seconds:g} s") from None
    return CheckRan(status, "\n".join(output.decode(errors="replace").splitlines()[-SHOWN_LINES:]))
