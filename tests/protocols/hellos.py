import contextlib
import ssl


def client_hello(name):
    """What a real TLS client sends first."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def in_records(handshake, size):
    pieces = (handshake[start : start + size] for start in range(0, len(handshake), size))
    return b"".join(b"\x16\3\1" + len(piece).to_bytes(2) + piece for piece in pieces)
