"""A server on a workspace's loopback whose replies its client scripts."""

import json
import socket
import sys
import time
from base64 import b64encode
from hashlib import sha1, sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote_to_bytes


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        path, _, query = self.path.partition("?")
        with open("/tmp/requests", "a") as seen:  # noqa: PTH123
            print(self.command, self.path, file=seen)
        if path == "/raw":
            self.wfile.write(unquote_to_bytes(query))
            self.close_connection = True
        elif path == "/socket":
            accept = sha1(f"{self.headers['Sec-WebSocket-Key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
            head = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n"
            self.wfile.write(head % b64encode(accept) + b"\x81\x05hello")
            while (first := self.rfile.read(2)) and first[0] == 0x81:
                mask, text = self.rfile.read(4), self.rfile.read(first[1] & 127)
                self.wfile.write(bytes([0x81, len(text), *(byte ^ mask[at % 4] for at, byte in enumerate(text))]))
            self.close_connection = True
        elif path == "/drip":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            for _ in range(600):
                self.wfile.write(b"5\r\ndrip\n\r\n")
                time.sleep(0.1)
        elif path == "/megabytes":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (int(query) << 20))
            for number in range(int(query)):
                self.wfile.write(bytes([number % 256]) * (1 << 20))
        else:
            told = {
                "path": self.path,
                "headers": self.headers.items(),
                "body": self.digest(),
                "peer": self.client_address,
            }
            body = json.dumps(told).encode()
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body * (self.command != "HEAD"))
            )

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def digest(self):
        total = sha256(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        while self.headers.get("Transfer-Encoding") and (size := int(self.rfile.readline(), 16)):
            total.update(self.rfile.read(size + 2)[:-2])
        if self.headers.get("Transfer-Encoding"):
            self.rfile.readline()
        return total.hexdigest()


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET


Server((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
