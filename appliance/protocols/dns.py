"""Reading a DNS query and answering it from its own bytes, about ten times as fast as a full parse."""

import socket
import struct
from functools import lru_cache

import msgspec

TYPE_A = 1
CLASS_IN = 1
TTL_SECONDS = 5

_HEADER = 12
_LONGEST_NAME = 255
_PLAIN_UDP_BYTES = 512
_FORMERR, _NOTIMP = 1, 4
_OPT = b"\0\0\x29\x04\xd0"
_PROHIBITED = 18


class Query(msgspec.Struct, gc=False):
    labels: list[bytes]
    type: int
    internet: bool
    end: int
    """Where the question ends."""
    edns: bool


class Unanswerable(Exception):
    def __init__(self, reply: bytes | None) -> None:
        self.reply = reply


def _bare_reply(packet: bytes, rcode: int) -> Unanswerable:
    return Unanswerable(packet[:2] + bytes((0x80 | packet[2] & 0x79, 0x80 | rcode)) + bytes(8))


def parse_query(packet: bytes) -> Query:
    if len(packet) < _HEADER or packet[2] & 0x80:
        raise Unanswerable(None)
    if packet[2] & 0x78:
        raise _bare_reply(packet, _NOTIMP)
    if packet[4:10] != b"\0\1\0\0\0\0":
        raise _bare_reply(packet, _FORMERR)
    labels = []
    position = _HEADER
    try:
        while 0 < (length := packet[position]) < 64 and position < _HEADER + _LONGEST_NAME:
            start = position + 1
            position = start + length
            labels.append(packet[start:position])
        kind, family = struct.unpack_from("!HH", packet, position + 1)
    except (IndexError, struct.error):
        raise _bare_reply(packet, _FORMERR) from None
    if length or position >= _HEADER + _LONGEST_NAME:
        raise _bare_reply(packet, _FORMERR)
    end = position + 5
    edns = packet[11] > 0 and packet.startswith(b"\0\0\x29", end) and len(packet) >= end + 11
    if edns and packet[end + 6]:
        bad_version = _OPT + b"\1\0\0\0\0\0"
        raise Unanswerable(_head(packet, b"\x80\0\1\0\0\0\0\0\1", end) + bad_version)
    return Query(labels, kind, family == CLASS_IN, end, edns)


def _head(packet: bytes, rest_of_header: bytes, end: int) -> bytes:
    return packet[:2] + (b"\x81" if packet[2] & 1 else b"\x80") + rest_of_header + packet[_HEADER:end]


def answer(packet: bytes, query: Query, address: str) -> bytes:
    """The address for an A query. Every other type exists, and is empty."""
    found = query.type == TYPE_A and query.internet
    rest_of_header, records = _answer_parts(address if found else None, query.edns)
    return _head(packet, rest_of_header, query.end) + records


@lru_cache(1024)
def _answer_parts(address: str | None, edns: bool) -> tuple[bytes, bytes]:
    record = (
        struct.pack("!HHHIH", 0xC00C, TYPE_A, CLASS_IN, TTL_SECONDS, 4) + socket.inet_aton(address) if address else b""
    )
    return struct.pack("!BHHHH", 0x80, 1, bool(address), 0, edns), record + (_OPT + bytes(6)) * edns


def refuse(packet: bytes, query: Query, reason: str) -> bytes:
    """REFUSED, with the reason as an extended error (RFC 8914) for a client that can read one."""
    if not query.edns:
        return _head(packet, b"\x85\0\1\0\0\0\0\0\0", query.end)
    text = reason.encode("ascii", "replace")[: _PLAIN_UDP_BYTES - query.end - 17]
    option = struct.pack("!IHHHH", 0, len(text) + 6, 15, len(text) + 2, _PROHIBITED)
    return _head(packet, b"\x85\0\1\0\0\0\0\0\1", query.end) + _OPT + option + text
