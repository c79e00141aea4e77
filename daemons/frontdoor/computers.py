"""A member's computer: one WebSocket, whose connections go to the brokers and whose reports go to control."""

import struct
from contextlib import suppress

from twisted.internet.defer import Deferred

from appliance.errors import ApplianceError, Throttled, Unavailable
from appliance.wire import computer as wire
from appliance.wire import door
from appliance.wire.computer import CLOSE, COUNT, CREDIT, DATA, FRAME, OPEN
from daemons.common.computers import introduce
from daemons.frontdoor.streams import Stream
from daemons.frontdoor.websocket import WebSocket

REPORT_PAUSE_SECONDS = 0.1
"""Between batches, so that no computer takes much of control's time."""
RETRY_SECONDS = 1


class _Carried:
    """One connection to a broker."""

    def __init__(self, link: "Link", number: int, stream: Stream) -> None:
        self._link, self._number, self.stream = link, number, stream
        self.credit = wire.DOWNWARD_WINDOW
        self._owed = 0
        stream.on_data, stream.on_drained = self._outward, self._repay
        stream.on_end = lambda: link.end(number, tell=True)
        self.adjust()

    def adjust(self) -> None:
        if self.credit > 0 and not self._link.backed_up:
            self.stream.resume()
        else:
            self.stream.pause()

    def _outward(self, data: bytes) -> None:
        self.credit -= len(data)
        self._link.send(DATA, self._number, data)
        self.adjust()

    def inward(self, data: memoryview) -> None:
        self._owed += len(data)
        if self._owed > wire.UPWARD_WINDOW + wire.PIECE_BYTES:
            raise ValueError("it sent more than it had credit for")
        if self.stream.write(data):
            self._repay()

    def _repay(self) -> None:
        if self._owed >= wire.CREDIT_BYTES:
            owed, self._owed = self._owed, 0
            self._link.send(CREDIT, self._number, COUNT.pack(owed))


class Link:
    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket
        self._ticket = websocket.held.admission.ticket
        self._carried: dict[int, _Carried] = {}
        self._reporting = self.backed_up = False
        self._next_report = 0.0
        # After sleep or a change of network, the last one is dead and does not know it.
        for earlier in websocket.others():
            earlier.cut("this computer has connected again")
        websocket.on_binary, websocket.on_text, websocket.on_close = self._frame, self._reported, self._closed
        websocket.stream.on_drained = lambda: self._set_backed_up(False)

    def _set_backed_up(self, backed_up: bool) -> None:
        if backed_up != self.backed_up:
            self.backed_up = backed_up
            for each in self._carried.values():
                each.adjust()

    def send(self, kind: int, number: int, payload: bytes = b"") -> None:
        if not self._websocket.send_binary(FRAME.pack(kind, number) + payload):
            self._set_backed_up(True)

    def _frame(self, frame: bytes) -> None:
        try:
            kind, number = FRAME.unpack_from(frame)
            payload, carried = memoryview(frame)[FRAME.size :], self._carried.get(number)
            if kind == OPEN:
                self._open(number, str(payload, "ascii"))
            elif kind == CLOSE:
                self.end(number, tell=False)
            elif kind not in (DATA, CREDIT):
                raise ValueError("a frame is of no known kind")
            elif carried and kind == DATA:
                carried.inward(payload)
            elif carried:
                carried.credit += COUNT.unpack(payload)[0]
                carried.adjust()
        except (ValueError, struct.error) as error:
            self._websocket.fail(f"the computer broke the protocol: {error}")

    def _open(self, number: int, listener: str) -> None:
        if number in self._carried or not wire.LISTENER.fullmatch(listener):
            raise ValueError("a connection needs a new number and a broker's name")
        if len(self._carried) < wire.MOST_CONNECTIONS:
            with suppress(OSError):
                connection = introduce(self._ticket.workspace_id, listener)
                self._carried[number] = _Carried(self, number, Stream(self._websocket.door.poller, connection))
                return
        self.send(CLOSE, number)

    def end(self, number: int, tell: bool) -> None:
        if carried := self._carried.pop(number, None):
            carried.stream.close()
            if tell:
                self.send(CLOSE, number)

    def _reported(self, text: bytes) -> None:
        if self._reporting:
            self._websocket.fail("the computer broke the protocol: it did not wait for its receipt")
        else:
            self._reporting, reactor = True, self._websocket.door.reactor
            reactor.callLater(max(0, self._next_report - reactor.seconds()), self._pass_on, text)

    def _pass_on(self, text: bytes) -> None:
        if self._websocket.open:
            Deferred.fromCoroutine(self._ask_control(text))

    async def _ask_control(self, text: bytes) -> None:
        websocket, reactor = self._websocket, self._websocket.door.reactor
        try:
            answer = await websocket.door.admissions.ask(door.Reported(self._ticket, text), door.Receipted)
        except (Unavailable, Throttled):
            reactor.callLater(RETRY_SECONDS, self._pass_on, text)
        except ApplianceError as error:
            websocket.fail(str(error))
        else:
            self._reporting, self._next_report = False, reactor.seconds() + REPORT_PAUSE_SECONDS
            websocket.send_text(answer.receipt)

    def _closed(self) -> None:
        for number in list(self._carried):
            self.end(number, tell=False)
