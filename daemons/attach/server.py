"""Taking connections from the front door, and nobody else."""

import socket
import threading
from contextlib import ExitStack, suppress
from functools import cached_property

from appliance.audit.events.attach import AttachOpened
from appliance.errors import ApplianceError, Forbidden
from appliance.wire import audit
from appliance.wire.attach import Attached, Connect, ListAttached, Ping
from appliance.wire.calls import Done, Failed
from appliance.wire.codec import Channel, decoder_for
from appliance.wire.door import Admission
from daemons.attach.connection import Connection
from daemons.attach.transport import CONGESTED_BYTES, HostKey
from daemons.attach.visit import CONNECTIONS, Shares, Visit
from daemons.common.notes import Notes
from daemons.common.process import peer_name

_PERMITTED = {"frontdoor": (Connect,), "control": (Ping, ListAttached)}
_MESSAGES = decoder_for(Connect | Ping | ListAttached | Admission)
_VERB_SECONDS = 10
STOP_SECONDS = 2


class Server:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._shares = Shares()
        self._doors: dict[socket.socket, str] = {}
        """With the workspace that each leads to."""
        self._departures = threading.Condition()

    def stop(self) -> None:
        """End each connection as the front door would, so that its totals reach the record."""
        with self._departures:
            for door in list(self._doors):
                with suppress(OSError):
                    door.shutdown(socket.SHUT_RDWR)
            self._departures.wait_for(lambda: not self._doors, STOP_SECONDS)

    def _depart(self, door: socket.socket) -> None:
        with self._departures:
            self._doors.pop(door, None)
            self._departures.notify()

    @cached_property
    def _key(self) -> HostKey:
        return HostKey()

    def serve(self, connection: socket.socket) -> None:
        with Channel(connection, _MESSAGES) as channel, suppress(OSError):
            connection.settimeout(_VERB_SECONDS)
            try:
                permitted = _PERMITTED.get(peer_name(connection) or "")
                if permitted is None or not isinstance(verb := channel.receive(), permitted):
                    raise Forbidden("SSH comes through the front door; use `appliance ssh-config`")
                if isinstance(verb, Connect):
                    self._connect(channel, Visit(verb.admission, verb.address, self._notes, self._shares))
                elif isinstance(verb, ListAttached):
                    channel.send(Attached(list(self._doors.values())))
                else:
                    channel.send(Done())
            except ApplianceError as error:
                channel.send(Failed(error.status, str(error)))

    def _connect(self, door: Channel, visit: Visit) -> None:
        key = self._key
        with ExitStack() as closing:
            self._shares.take(visit.actor, CONNECTIONS)
            closing.callback(self._shares.give_back, visit.actor, CONNECTIONS)
            self._doors[door.connection] = visit.workspace_id
            closing.callback(self._depart, door.connection)
            ours, theirs = map(closing.enter_context, socket.socketpair())
            for end in (ours, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, CONGESTED_BYTES)
            session = visit.admission.ticket.session_id
            audit.record(AttachOpened(**visit.about, outcome="allow", session=session, address=visit.address))
            # If the front door has gone, the connection finds that out, and records its own end.
            with theirs, suppress(OSError):
                door.send(Done(), [theirs.fileno()])
            Connection(visit, ours, door, key).serve()
        door.send(Done())
