"""Commands and terminals over a WebSocket. The front door holds their streams, so a terminal outlives its page."""

import termios
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from twisted.internet.defer import Deferred

from appliance.errors import ApplianceError
from appliance.wire import hostd, stream
from appliance.wire.commands import LINGER_BYTES, LINGER_SECONDS
from appliance.wire.door import Ticket
from daemons.frontdoor import asking
from daemons.frontdoor.admissions import Held
from daemons.frontdoor.streams import READ_BYTES, Stream, nothing, over_file
from daemons.frontdoor.websocket import WebSocket

if TYPE_CHECKING:
    from daemons.frontdoor.door import Door

REPLAYED_BYTES = 1 << 18
MOST_RUNNING = 256
"""For one session in one workspace."""

_decode = msgspec.json.Decoder(stream.FromClient).decode


class Commands:
    def __init__(self, door: "Door") -> None:
        self.door = door
        self.kept: dict[tuple[Ticket, str], Command] = {}

    def serve(self, websocket: WebSocket) -> None:
        websocket.on_text = partial(self._start, websocket)
        websocket.on_binary = lambda _: websocket.fail("the first message is `start`")

    def _start(self, websocket: WebSocket, text: bytes) -> None:
        held = websocket.held
        try:
            start = msgspec.json.decode(text, type=stream.Start)
        except ValueError as error:
            websocket.fail(f"the first message is not a valid `start`: {error}")
            return
        if start.keep and not start.terminal:
            websocket.fail("only a terminal can be kept")
        elif start.keep and (kept := self.kept.get((held.admission.ticket, start.keep))):
            kept.attach(websocket, start.terminal)
        elif sum(isinstance(each, Command) for each in held.holders) >= MOST_RUNNING:
            websocket.fail(f"this session has {MOST_RUNNING} commands and terminals open here; end some first")
        else:
            command = Command(self, held, start.keep)
            command.attach(websocket, None)
            Deferred.fromCoroutine(command.run(start))


class Command:
    def __init__(self, commands: Commands, held: Held, keep: str | None) -> None:
        self._commands, self._held, self._reactor = commands, held, commands.door.reactor
        self._key = (held.admission.ticket, keep) if keep else None
        self._websocket: WebSocket | None = None
        self._call: asking.Call | None = None
        self._input: Stream | None = None
        self._outputs: list[Stream] = []
        self._terminal, self._size = -1, stream.Resize(24, 80)
        self._waiting: list[bytes | stream.Resize | stream.Signal | stream.Shut] = []
        self._replay = bytearray()
        self._outcome: stream.Exit | stream.Error | None = None
        self._pipes: dict[int, Stream] = {}
        self._over = self._paced = False
        self._untold = 0
        held.holders.add(self)
        if self._key:
            commands.kept[self._key] = self

    async def run(self, start: stream.Start) -> None:
        door, admission = self._commands.door, self._held.admission
        env = {"TERM": "xterm-256color"} | start.env if start.terminal else start.env
        request = hostd.Exec(admission.ticket.workspace_id, admission.actor, start.command, env, start.terminal)
        try:
            call = self._call = await asking.begin(door.reactor, hostd.HOSTD, request, hostd.Done | hostd.Exited)
        except ApplianceError as error:
            self.cut(str(error))
            return
        if self._over:
            call.hang_up()
        elif isinstance(call.answer, hostd.Exited):
            self._end(stream.Exit(call.answer.status, call.answer.problem))
        else:
            descriptors, call.descriptors = call.descriptors, []
            streams = [over_file(door.poller, descriptor) for descriptor in descriptors]
            self._input, self._outputs = streams[0], streams if start.terminal else streams[1:]
            self._terminal = descriptors[0] if start.terminal else -1
            self._input.on_drained = self._input_drained
            self._pipes = {} if start.terminal else dict(enumerate(streams))
            self._paced = start.paced
            for output, mark in zip(self._outputs, (stream.STDOUT, stream.STDERR), strict=False):
                output.on_data, output.on_end = partial(self._show, mark), partial(self._output_ended, output)
            self._ready()
            for waiting in self._waiting:
                self._obey(waiting)
            self._waiting = []
            call.follow(self._exited)

    def attach(self, websocket: WebSocket, size: tuple[int, int] | None) -> None:
        if replaced := self._websocket:
            replaced.on_close = nothing
            replaced.fail("this terminal was opened in another window")
        self._websocket = websocket
        websocket.on_text, websocket.on_binary, websocket.on_close = self._hear, self._obey, self._left
        websocket.stream.on_drained = self._resume_outputs
        if self._input is None:
            websocket.stream.pause()
            return
        self._tell_attendance()
        if self._replay:
            websocket.send_binary(stream.STDOUT + self._replay[-REPLAYED_BYTES:])
        self._ready()
        if size and self._terminal >= 0:
            self._obey(stream.Resize(*size))
            # The replay may have lost the start of a full-screen program's picture. This makes it draw again.
            with suppress(termios.error):
                termios.tcsetwinsize(self._terminal, (size[0], size[1] + 1))
            self._reactor.callLater(0.05, self._settle_size)

    def _tell_attendance(self) -> None:
        if self._call and not self._over:
            self._call.send(hostd.Attended(self._websocket is not None))

    def _settle_size(self) -> None:
        self._obey(self._size)

    def _ready(self) -> None:
        if self._websocket:
            self._websocket.send_text(stream.Ready())
        self._listen()
        self._resume_outputs()

    def _listen(self) -> None:
        if self._websocket:
            self._websocket.stream.resume()

    def _resume_outputs(self) -> None:
        for output in self._outputs:
            output.resume()

    def _hear(self, text: bytes) -> None:
        try:
            message = _decode(text)
            if isinstance(message, stream.Start):
                raise ValueError("the command has already started")
        except ValueError as error:
            if self._websocket:
                self._websocket.fail(f"a message cannot be understood: {error}")
        else:
            self._obey(message)

    def _obey(self, message: bytes | stream.Resize | stream.Signal | stream.Shut) -> None:
        if self._over:
            return
        if self._input is None or self._call is None:
            self._waiting.append(message)
        elif isinstance(message, stream.Signal):
            self._call.send(hostd.Signal(message.number))
        elif isinstance(message, stream.Shut):
            if (output := self._pipes.get(message.stream)) in self._outputs:
                self._output_ended(output)
        elif isinstance(message, stream.Resize):
            self._size = message
            if self._terminal >= 0:
                with suppress(termios.error):
                    termios.tcsetwinsize(self._terminal, (message.rows, message.columns))
        elif message:
            self._untold += len(message)
            if self._input.write(message):
                self._tell_taken()
            if self._input.backlog > stream.INPUT_WINDOW and self._websocket:
                self._websocket.stream.pause()
        elif self._terminal < 0:
            self._input.when_sent(self._close_input)

    def _input_drained(self) -> None:
        self._tell_taken()
        self._listen()

    def _tell_taken(self) -> None:
        if self._paced and self._websocket and self._untold >= READ_BYTES:
            self._websocket.send_text(stream.Taken(self._untold))
            self._untold = 0

    def _close_input(self) -> None:
        if self._input:
            self._input.close()
        self._listen()

    def _show(self, mark: bytes, data: bytes) -> None:
        if self._key:
            self._replay += data
            if len(self._replay) > 2 * REPLAYED_BYTES:
                del self._replay[:-REPLAYED_BYTES]
        if self._websocket and not self._websocket.send_binary(mark + data):
            for output in self._outputs:
                output.pause()

    def _output_ended(self, output: Stream) -> None:
        self._outputs.remove(output)
        self._terminal = -1
        output.close()
        self._listen()
        if self._outcome and not self._outputs:
            self._end(self._outcome)

    def _exited(self, exited: hostd.Exited | None) -> None:
        if self._outcome:
            return
        # The streams do not pass through hostd, so a shell outlives its restart.
        unknown = stream.Error("hostd restarted while the command ran, so its exit status is not known")
        self._outcome = stream.Exit(exited.status, exited.problem) if exited else unknown
        if not self._outputs:
            self._end(self._outcome)
        elif exited:
            self._reactor.callLater(LINGER_SECONDS, self._finish, self._outcome)

    def _finish(self, outcome: stream.Exit) -> None:
        """Something in the background still holds the output open, or a slow client has kept it from being read."""
        for output in list(self._outputs):
            for _ in range(LINGER_BYTES // READ_BYTES * 4):
                if not (output.open and output.read()):
                    break
        self._end(outcome)

    def _left(self) -> None:
        self._websocket = None
        if self._key:
            self._tell_attendance()
            self._resume_outputs()
        else:
            self.cut("")

    def cut(self, reason: str) -> None:
        """hostd hangs up on a command whose caller has gone."""
        self._end(stream.Error(reason))

    def _end(self, outcome: stream.Exit | stream.Error) -> None:
        if self._over:
            return
        self._over = True
        self._held.release(self)
        if self._key:
            del self._commands.kept[self._key]
        for each in filter(None, [self._input, *self._outputs]):
            each.close()
        if self._call:
            self._call.hang_up()
        if websocket := self._websocket:
            websocket.send_text(outcome)
            websocket.close()
