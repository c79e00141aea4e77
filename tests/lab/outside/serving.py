"""What the outside world's servers share: their address, and the journal that `lab-seen` prints."""

import json
import socket
import socketserver
import ssl
import sys
import time

from tests.lab import addresses


class Journal:
    def __init__(self, path):
        # One unbuffered append a line keeps threads' lines whole.
        self.file = path.open("ab", buffering=0)

    def note(self, kind, client, **fields):
        entry = {"kind": kind, "time": time.time(), "client": client[0], **fields}
        self.file.write(json.dumps(entry).encode() + b"\n")


class UdpServer(socketserver.UDPServer):
    def __init__(self, port, handler, journal):
        super().__init__((addresses.OUTSIDE, port), handler)
        self.journal = journal


class TcpServer(socketserver.ThreadingTCPServer):
    request_queue_size = 4096
    scheme = "http"

    def __init__(self, port, handler, journal):
        super().__init__((addresses.OUTSIDE, port), handler)
        self.journal = journal
        self.port = port

    def process_request(self, request, client_address):
        self.journal.note("connection", client_address, port=self.port)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        # Tests cut connections on purpose.
        if not isinstance(sys.exception(), ConnectionError | ssl.SSLError):
            super().handle_error(request, client_address)
