"""The attach tunnel: a WebSocket whose binary frames are an SSH connection, which the attach daemon ends."""

import socket
from functools import partial

from twisted.internet.defer import Deferred

from appliance.errors import ApplianceError
from appliance.wire.attach import ATTACH, Connect
from appliance.wire.calls import Done
from daemons.frontdoor import asking
from daemons.frontdoor.streams import Stream
from daemons.frontdoor.websocket import WebSocket

MOST_EARLY_BYTES = 1 << 16


class Tunnel:
    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket
        self._call: asking.Call | None = None
        self._ssh: Stream | None = None
        self._early = bytearray()
        websocket.on_binary, websocket.on_close = self._inward, self._closed
        websocket.on_text = lambda _: websocket.fail("a tunnel carries only binary frames")
        Deferred.fromCoroutine(self._connect())

    async def _connect(self) -> None:
        websocket, door, held = self._websocket, self._websocket.door, self._websocket.held
        admission = held.admission
        try:
            self._call = call = await asking.begin(door.reactor, ATTACH, Connect(admission, websocket.address), Done)
        except ApplianceError as error:
            websocket.fail(str(error))
            return
        if not websocket.open:
            call.hang_up()
            return
        held.on_revised[self] = self._revised
        if held.admission is not admission:
            self._revised()
        self._ssh = ssh = Stream(door.poller, socket.socket(fileno=call.descriptors.pop()))
        ssh.on_data, ssh.on_end = self._outward, partial(call.follow, self._ended)
        ssh.on_drained, websocket.stream.on_drained = websocket.stream.resume, ssh.resume
        ssh.resume()
        self._inward(bytes(self._early))

    def _revised(self) -> None:
        """Written now, and not at the reactor's next turn, so that it is there before the change is confirmed."""
        if self._call and self._call.transport.connected:
            self._call.send(self._websocket.held.admission)
            self._call.transport.doWrite()

    def _inward(self, data: bytes) -> None:
        if self._ssh is None:
            self._early += data
            if len(self._early) > MOST_EARLY_BYTES:
                self._websocket.fail("the client does not speak SSH")
        elif not self._ssh.write(data):
            self._websocket.stream.pause()

    def _outward(self, data: bytes) -> None:
        if not self._websocket.send_binary(data) and self._ssh:
            self._ssh.pause()

    def _ended(self, farewell: Done | None) -> None:
        if farewell is None:
            self._websocket.fail("the attach daemon has stopped; connect again")
        self._websocket.close()

    def cut(self, reason: str) -> None:
        self._websocket.fail(reason)

    def _closed(self) -> None:
        self._websocket.held.release(self)
        if self._ssh:
            self._ssh.close()
        if self._call:
            self._call.hang_up()
