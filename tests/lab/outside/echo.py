"""A protocol that is neither HTTP nor TLS: the server speaks first, and still speaks after a half-close."""

import socketserver

GREETING = b"hello\n"
FAREWELL = b"bye\n"
NOTED_BYTES = 4096


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(GREETING)
        while data := self.request.recv(1 << 16):
            start = data[:NOTED_BYTES].decode(errors="replace")
            self.server.journal.note("echo", self.client_address, size=len(data), data=start)
            self.request.sendall(data)
        self.request.sendall(FAREWELL)
