"""The hosted agent. This process only admits and revokes: each workspace's turns run in a worker of their own."""

import socket
import time
from contextlib import suppress

from appliance import paths
from appliance.errors import ApplianceError, Forbidden, Unavailable
from appliance.wire import chat
from appliance.wire.calls import Done, Failed
from appliance.wire.codec import Channel, Message, decoder_for
from appliance.wire.policy import CONFIRM_SECONDS, Applied, FromControl, Snapshot
from daemons.chat.shelves import Shelves
from daemons.chat.staff import Staff
from daemons.common.process import begin, listen, peer_name
from daemons.common.threads import repeat, serve, stay_alive

PERMITTED: dict[str | None, tuple[type[Message], ...]] = {
    "control": (chat.Serve, chat.ListWaiting, chat.ListHistories, chat.Erase),
    "git": (chat.ListThreads,),
}
TICK_SECONDS = 0.5
RECONNECT_SECONDS = 0.05
_VERBS, _FROM_CONTROL = decoder_for(chat.Verb), decoder_for(FromControl)


class Daemon:
    def __init__(self) -> None:
        self._shelves = Shelves(paths.CHAT_STATE)
        self.staff = Staff(self._shelves)

    def answer(self, connection: socket.socket) -> None:
        with Channel(connection, _VERBS) as channel, suppress(OSError):
            if (peer := peer_name(connection)) not in PERMITTED:
                return
            verb = channel.receive()
            try:
                if not isinstance(verb, PERMITTED[peer]):
                    raise Forbidden(f"{peer} may not ask for {type(verb).__name__}")
                if reply := self._perform(verb, connection):  # type: ignore[arg-type]
                    channel.send(reply)
            except ApplianceError as error:
                channel.send(Failed(error.status, str(error)))

    def _perform(self, verb: chat.Verb, connection: socket.socket) -> Message | None:
        match verb:
            case chat.Serve():
                self.staff.hand_over(verb, connection)
                return None
            case chat.ListWaiting(approval_id):
                return chat.AllWaiting(self.staff.waiting(approval_id))
            case chat.ListHistories(org_id):
                return chat.Histories(self._shelves.histories(org_id))
            case chat.Erase(org_id, workspace_id):
                self.staff.erase(org_id, workspace_id)
                return Done()
            case chat.ListThreads(org_id, workspace_id, since):
                return chat.Threads(self._shelves.of(org_id, workspace_id).changed_since(since))

    def follow_policy(self) -> None:
        """A snapshot only says that something has changed. What that means for each ticket is control's to say."""
        silence, version = 3 * CONFIRM_SECONDS, 0
        with suppress(OSError, Unavailable), Channel.connect(paths.POLICY_SOCKET, _FROM_CONTROL, silence) as channel:
            while True:
                message = channel.receive()
                if isinstance(message, Snapshot):
                    self.staff.revise()
                    version = message.version
                self.staff.confirmed = time.monotonic()
                channel.send(Applied(version, drained=True))


if __name__ == "__main__":
    begin("chat")
    listener, daemon = listen(paths.CHAT_SOCKET, 0o666), Daemon()
    serve(listener, daemon.answer)
    repeat(daemon.follow_policy, RECONNECT_SECONDS)
    repeat(daemon.staff.tick, TICK_SECONDS)
    stay_alive()
    daemon.staff.dismiss_all()
