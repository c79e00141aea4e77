"""Answering datagrams in batches: one `recvmmsg` and one `sendmmsg`, which Python does not offer.

Replies that leave together also wake the client once, where replies sent one by one wake it for each.
"""

import ctypes
import socket
import struct
from collections.abc import Callable

BATCH = 64
LARGEST = 1024
"""A query's question and EDNS header fit in 300 bytes; what is cut off beyond this is never read."""

_SOCKADDR = 16
_HEADER = struct.Struct("PIPNPNi0PI0P")  # struct mmsghdr
_VECTOR = struct.Struct("PN")  # struct iovec
_LENGTH_AT = struct.calcsize("PIPNPNi0P")
_libc = ctypes.CDLL(None)


class _Memory:
    def __init__(self, size: int) -> None:
        self.pointer = ctypes.create_string_buffer(size)
        self.address = ctypes.addressof(self.pointer)
        self.bytes = memoryview(self.pointer).cast("B")


class Datagrams:
    """Each slot holds a query, and then its reply, which goes back to the address that the kernel left there."""

    def __init__(self) -> None:
        self._data = _Memory(BATCH * LARGEST)
        self._sources = _Memory(BATCH * _SOCKADDR)
        self._vectors = _Memory(BATCH * _VECTOR.size)
        self._headers = _Memory(BATCH * _HEADER.size)
        for slot in range(BATCH):
            _VECTOR.pack_into(self._vectors.bytes, slot * _VECTOR.size, self._data.address + slot * LARGEST, LARGEST)
            source, vector = self._sources.address + slot * _SOCKADDR, self._vectors.address + slot * _VECTOR.size
            _HEADER.pack_into(self._headers.bytes, slot * _HEADER.size, source, _SOCKADDR, vector, 1, 0, 0, 0, 0)
        self._empty_vectors = bytes(self._vectors.bytes)
        self._received_lengths = self._headers.bytes.cast("I")[_LENGTH_AT // 4 :: _HEADER.size // 4]
        self._reply_lengths = self._vectors.bytes.cast("P")[1::2]
        self._addresses = self._sources.bytes.cast("I")[1 :: _SOCKADDR // 4]

    def serve(self, listener: socket.socket, replier_for: Callable[[str], Callable[[bytes], bytes | None]]) -> bool:
        """Answer one batch, and return whether more may be queued."""
        self._vectors.bytes[:] = self._empty_vectors
        count: int = _libc.recvmmsg(listener.fileno(), self._headers.pointer, BATCH, socket.MSG_DONTWAIT.value, None)
        if count <= 0:
            return False
        data, reply_lengths = self._data.bytes, self._reply_lengths
        queries, addresses = data[: count * LARGEST].tobytes(), self._addresses[:count].tolist()
        repliers = {each: replier_for(socket.inet_ntoa(struct.pack("I", each))) for each in set(addresses)}
        unsent = 0
        for slot, length in enumerate(self._received_lengths[:count].tolist()):
            start = slot * LARGEST
            if reply := repliers[addresses[slot]](queries[start : start + length]):
                data[start : start + len(reply)] = reply
                reply_lengths[slot] = len(reply)
            else:
                self._send(listener, unsent, slot)
                unsent = slot + 1
        self._send(listener, unsent, count)
        return count == BATCH

    def _send(self, listener: socket.socket, slot: int, end: int) -> None:
        while slot < end:
            first = ctypes.c_void_p(self._headers.address + slot * _HEADER.size)
            # One that cannot be sent is skipped, as its client may be gone.
            slot += max(1, _libc.sendmmsg(listener.fileno(), first, end - slot, socket.MSG_DONTWAIT.value))
