"""TLS over a socket that does not block, with all the records of a write sent together.

An `SSLSocket` sends each 16 kB record by itself, and the packets and wake-ups for those cost more than the encryption.
"""

import socket
import ssl
from contextlib import suppress

from daemons.common.sockets import READ_BYTES

# Emptied after every use, so one serves all. One for each connection would keep the size of its largest request.
_ENCRYPTED = ssl.MemoryBIO()


class Wire:
    """Without TLS."""

    def __init__(self, connection: socket.socket, read_bytes: int = READ_BYTES) -> None:
        self._socket = connection
        self._read_bytes = read_bytes
        self.unsent = memoryview(b"")

    def write(self, *parts: bytes | memoryview) -> None:
        self.unsent = memoryview(b"".join((self.unsent, *parts)))

    def flush(self) -> None:
        with suppress(BlockingIOError):
            self.unsent = self.unsent[self._socket.send(self.unsent) :] or memoryview(b"")

    def read(self) -> bytes | None:
        """Empty at the end, and None if there is nothing yet."""
        try:
            return self._socket.recv(self._read_bytes)
        except BlockingIOError:
            return None

    def say_goodbye(self) -> None:
        pass


class TlsWire(Wire):
    def __init__(
        self, connection: socket.socket, context: ssl.SSLContext, host: str | None, read_bytes: int = READ_BYTES
    ) -> None:
        """With no host, this is the server's side, and reading shakes hands."""
        super().__init__(connection, read_bytes)
        self._received = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._received, _ENCRYPTED, server_side=host is None, server_hostname=host)

    def _take_encrypted(self) -> None:
        if _ENCRYPTED.pending:
            data = _ENCRYPTED.read()
            self.unsent = memoryview(bytes(self.unsent) + data if self.unsent else data)

    def shake_hands(self) -> bool:
        """One step. Return whether that was the last."""
        if (data := super().read()) == b"":
            raise ConnectionError("it hung up")
        self._received.write(data or b"")
        try:
            self._tls.do_handshake()
            return True
        except ssl.SSLWantReadError:
            return False
        finally:
            self._take_encrypted()

    def write(self, *parts: bytes | memoryview) -> None:
        try:
            for part in parts:
                while part:
                    part = part[self._tls.write(part) :]
        finally:
            self._take_encrypted()

    def say_goodbye(self) -> None:
        with suppress(ssl.SSLError):
            self._tls.unwrap()
        self._take_encrypted()
        self.flush()

    def read(self) -> bytes | None:
        if not (data := super().read()):
            return data
        self._received.write(data)
        pieces = []
        try:
            while self._received.pending or self._tls.pending():
                pieces.append(piece := self._tls.read(1 << 14))
                if not piece:
                    return b"".join(pieces)
        except ssl.SSLWantReadError:
            pass
        finally:
            self._take_encrypted()
        return b"".join(pieces) or None
