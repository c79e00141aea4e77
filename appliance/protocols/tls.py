"""Reading the server name from a TLS ClientHello, however it is split over packets and records."""

HANDSHAKE = 0x16
LARGEST_HELLO = 1 << 16
ACCESS_DENIED = b"\x15\x03\x03\x00\x02\x02\x31"
INTERNAL_ERROR = b"\x15\x03\x03\x00\x02\x02\x50"


class BadHello(Exception):
    pass


class HelloReader:
    """Keeps its place between calls, so a hello that arrives a byte at a time costs no more in all."""

    __slots__ = ("_handshake", "_position", "server_name")

    def __init__(self) -> None:
        self._position = 0
        self._handshake = bytearray()
        self.server_name: str | None = None

    def complete(self, received: bytes | bytearray) -> bool:
        """Given all that has arrived so far, return whether the hello is whole and `server_name` is known."""
        handshake = self._handshake
        while len(received) >= self._position + 5:
            start = self._position + 5
            end = start + (received[start - 2] << 8 | received[start - 1])
            if received[self._position] != HANDSHAKE or received[self._position + 1] != 3 or end == start:
                raise BadHello("it is not a handshake record")
            if end > LARGEST_HELLO:
                raise BadHello(f"it is over the limit of {LARGEST_HELLO} bytes")
            if len(received) < end:
                break
            handshake += received[start:end]
            self._position = end
            if handshake[0] != 1:
                raise BadHello("the first message is not a ClientHello")
            length = int.from_bytes(handshake[1:4])
            if len(handshake) >= 4 + length:
                self.server_name = _server_name(bytes(handshake[4 : 4 + length]))
                return True
        return False


def _server_name(hello: bytes) -> str | None:
    name = None
    try:
        position = 35 + hello[34]  # Version, random and session id
        position += 2 + (hello[position] << 8 | hello[position + 1])  # Cipher suites
        position += 1 + hello[position]  # Compression methods
        if position == len(hello):
            return None
        end = position + 2 + (hello[position] << 8 | hello[position + 1])
        position += 2
        while position < end:
            start = position + 4
            is_server_name = not (hello[position] or hello[position + 1])
            position = start + (hello[start - 2] << 8 | hello[start - 1])
            if is_server_name:
                # With two names, we could judge one while the server reads the other.
                if name is not None:
                    raise BadHello("it names a server twice")
                name = _only_name(hello[start:position])
    except IndexError:
        raise BadHello("it is cut short") from None
    if not position == end == len(hello):
        raise BadHello("its lengths do not add up")
    return name


def _only_name(extension: bytes) -> str:
    name = extension[5:]
    if extension[:5] != (len(name) + 3 & 0xFFFF).to_bytes(2) + b"\0" + len(name).to_bytes(2) or not name.isascii():
        raise BadHello("its server name is not one ASCII host name")
    return name.decode()
