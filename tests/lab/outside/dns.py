"""The resolver. It shares no code with the product's DNS filter, so the two cannot agree on a mistake."""

import socket
import socketserver
import struct

from tests.lab import addresses
from tests.lab.outside import services

HEADER = struct.Struct("!HHHHHH")
A = 1
TYPE_NAMES = {A: "A", 5: "CNAME", 12: "PTR", 15: "MX", 16: "TXT", 28: "AAAA", 33: "SRV", 65: "HTTPS"}
RECURSIVE_RESPONSE = 0x8180
NO_SUCH_NAME = 3
POINTER_TO_QUESTION = 0xC000 | HEADER.size
TTL = 60


def address_of(name):
    if name in addresses.REGISTRIES or name in services.HOSTS or addresses.is_within(name, *addresses.SITES):
        return addresses.OUTSIDE
    if addresses.is_within(name, addresses.APPLIANCE_DOMAIN):
        return addresses.HOST
    return None


def answer(query, journal, client):
    try:
        name, kind, question = _question_of(query)
    except (IndexError, struct.error):
        journal.note("dns", client, name="", type="malformed", data=query.decode("latin-1"))
        return b""
    journal.note("dns", client, name=name, type=TYPE_NAMES.get(kind, str(kind)))
    address = address_of(name)
    records = []
    if address and kind == A:
        records.append(struct.pack("!HHHIH4s", POINTER_TO_QUESTION, A, 1, TTL, 4, socket.inet_aton(address)))
    flags = RECURSIVE_RESPONSE | (0 if address else NO_SUCH_NAME)
    return HEADER.pack(HEADER.unpack_from(query)[0], flags, 1, len(records), 0, 0) + question + b"".join(records)


def _question_of(query):
    labels, at = [], HEADER.size
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode("latin-1").lower())
        at += 1 + length
    kind, _ = struct.unpack_from("!HH", query, at + 1)
    return ".".join(labels), kind, query[HEADER.size : at + 5]


class OverUdp(socketserver.BaseRequestHandler):
    def handle(self):
        query, listener = self.request
        if reply := answer(query, self.server.journal, self.client_address):
            listener.sendto(reply, self.client_address)


class OverTcp(socketserver.StreamRequestHandler):
    def handle(self):
        while length := self.rfile.read(2):
            reply = answer(self.rfile.read(int.from_bytes(length)), self.server.journal, self.client_address)
            self.wfile.write(len(reply).to_bytes(2) + reply)
