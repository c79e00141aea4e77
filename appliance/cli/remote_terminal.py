"""Joining this process's streams, terminal and signals to a command in a workspace, through the front door."""

import errno
import signal
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue

import msgspec
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from appliance.cli.client import websocket
from appliance.cli.duplex import PING_SECONDS, bytes_heard
from appliance.cli.keyboard import ended, pass_on_signals, system, typed, variables
from appliance.errors import ApplianceError, Unavailable
from appliance.text import inert
from appliance.wire import stream
from appliance.wire.commands import write_all

LOOK_SECONDS = 0.1
"""How often the window is measured. Windows has no signal for that, and runs no handler during a wait."""
SILENCE_SECONDS, SILENCE_AFTER_SIGNAL_SECONDS = 3 * PING_SECONDS, 5
_BROKEN_PIPE_STATUS = 141
_LOST = "the connection to the appliance was lost, so the command's exit status is not known"

_decode = msgspec.json.Decoder(stream.FromServer).decode


class _Session:
    def __init__(self, connection: ClientConnection, start: stream.Start) -> None:
        self._connection = connection
        self._size = start.terminal
        self._signals = SimpleQueue[int]()
        self._room = threading.Condition()
        self._untaken = 0
        self._probe: threading.Event | None = None
        self._send(start)

    def _send(self, message: bytes | stream.Text) -> None:
        # Receiving reports it, after whatever the server said first.
        with suppress(ConnectionClosed):
            text = not isinstance(message, bytes)
            self._connection.send(message if isinstance(message, bytes) else msgspec.json.encode(message), text=text)

    def _resize(self) -> None:
        if self._size and (size := system.size()) != self._size:
            self._size = size
            self._send(stream.Resize(*size))

    def _feed(self) -> None:
        """Never more than the server will hold, so that a signal does not queue behind input that nobody reads."""
        for data in typed(bool(self._size)):
            with self._room:
                self._untaken += len(data)
                self._room.wait_for(lambda: self._untaken <= stream.INPUT_WINDOW)
            self._resize()
            self._send(data)
        self._send(b"")

    def _signal(self) -> None:
        while True:
            number = self._signals.get()
            # Some of Windows' consoles make a signal of Ctrl-C whatever their mode.
            keystroke = sys.platform == "win32" and self._size and number == signal.SIGINT
            self._send(b"\x03" if keystroke else stream.Signal(number))
            # So that Ctrl-C does not seem to do nothing once the network has gone.
            with suppress(ConnectionClosed):
                self._probe = self._connection.ping()

    def _receive(self) -> bytes | str:
        heard, silence, probed_silence = -1, 0.0, 0.0
        while silence < SILENCE_SECONDS and probed_silence < SILENCE_AFTER_SIGNAL_SECONDS:
            self._resize()
            try:
                return self._connection.recv(LOOK_SECONDS)
            except TimeoutError:
                before, heard = heard, bytes_heard(self._connection)
                silence = silence + LOOK_SECONDS if heard == before else 0
                unanswered = silence and self._probe and not self._probe.is_set()
                probed_silence = probed_silence + LOOK_SECONDS if unanswered else 0
            except ConnectionClosed:
                break
        raise Unavailable(_LOST)

    def run(self) -> stream.Exit:
        pass_on_signals(self._signals.put)
        threading.Thread(target=self._signal, daemon=True).start()
        outputs = {stream.STDOUT: 1, stream.STDERR: 2}
        while True:
            message = self._receive()
            if isinstance(message, bytes):
                if (mark := message[:1]) in outputs and not _show(outputs[mark], message[1:]):
                    if self._size:
                        return stream.Exit(_BROKEN_PIPE_STATUS)
                    self._send(stream.Shut(outputs.pop(mark)))
                continue
            try:
                said = _decode(message)
            except ValueError:
                raise Unavailable("the appliance speaks another version; install its client again") from None
            match said:
                case stream.Ready():
                    threading.Thread(target=self._feed, daemon=True).start()
                case stream.Taken(size):
                    with self._room:
                        self._untaken -= size
                        self._room.notify()
                case stream.Error(why):
                    raise ApplianceError(inert(why))
                case stream.Exit():
                    return said


def _show(descriptor: int, data: bytes) -> bool:
    """Return whether anything still reads it."""
    try:
        write_all(descriptor, data)
    except OSError as error:
        # The second is how Windows says the first.
        if error.errno not in (errno.EPIPE, errno.EINVAL):
            raise Unavailable(f"cannot write the command's output: {error.strerror}") from error
        return False
    return True


def run_remotely(path: str, command: list[str], env: dict[str, str], terminal: bool) -> int:
    start = stream.Start(command, variables(command, env, terminal), system.size() if terminal else None, paced=True)
    with websocket(path) as connection, system.prepared(terminal):
        exited = _Session(connection, start).run()
    return ended(exited.status, exited.problem)
