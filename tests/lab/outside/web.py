"""The test sites, the package registries and the services' stand-ins, told apart by the Host header."""

import mimetypes
import re
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

from tests.lab import addresses

BLOCK = bytes(1 << 20)
DRIPS = 600
SECONDS_BETWEEN_DRIPS = 0.1
NOTED_BYTES = 1 << 16


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, registries, services, *connection):
        self.registries = registries
        self.services = services
        super().__init__(*connection)

    @property
    def host(self):
        return self.headers.get("Host", "").partition(":")[0].lower().rstrip(".")

    def note(self, body, size=None, **more):
        self.server.journal.note(
            "http",
            self.client_address,
            scheme=self.server.scheme,
            method=self.command,
            host=self.host,
            path=self.path,
            headers={name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers},
            size=len(body) if size is None else size,
            body=body[:NOTED_BYTES].decode(errors="replace"),
            **more,
        )

    def answer(self):
        host = self.host
        if host in self.services:
            self.services[host](self)
            return
        body = self.read_body()
        self.note(body)
        path = unquote(urlsplit(self.path).path)
        if host in self.registries:
            self.answer_as_registry(self.registries[host], path)
        elif addresses.is_within(host, *addresses.SITES):
            self.answer_as_site(path, body)
        else:
            self.reply([b"no such site\n"], HTTPStatus.MISDIRECTED_REQUEST)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = answer

    def answer_as_site(self, path, body):
        if path == "/hello":
            self.reply([b"hello\n"])
        elif path == "/echo":
            self.reply([body], content_type="application/octet-stream")
        elif wanted := re.fullmatch(r"/bytes/(\d+)", path):
            blocks, rest = divmod(int(wanted[1]), len(BLOCK))
            self.reply([BLOCK] * blocks + [BLOCK[:rest]], content_type="application/octet-stream")
        elif path == "/drip":
            self.reply([b"drip %03d\n" % number for number in range(DRIPS)], pause=SECONDS_BETWEEN_DRIPS)
        else:
            self.reply([b"not found\n"], HTTPStatus.NOT_FOUND)

    def answer_as_registry(self, site, path):
        wanted = (site / path.lstrip("/")).resolve()
        for file in (wanted, wanted / "index.html", wanted / "index.json"):
            if file.is_relative_to(site.resolve()) and file.is_file():
                content_type, encoding = mimetypes.guess_type(file)
                plain_type = content_type if content_type and not encoding else "application/octet-stream"
                self.reply([file.read_bytes()], content_type=plain_type)
                return
        self.reply([b"not found\n"], HTTPStatus.NOT_FOUND)

    @property
    def is_chunked(self):
        return self.headers.get("Transfer-Encoding", "").lower() == "chunked"

    def read_body(self):
        return b"".join(self.body_pieces())

    def body_pieces(self):
        if not self.is_chunked:
            yield from self._pieces(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self._line().partition(b";")[0], 16):
            yield from self._pieces(size)
            self._line()
        while self.rfile.readline().strip():  # Trailers.
            pass

    def _line(self):
        if not (line := self.rfile.readline()):
            raise ConnectionAbortedError("the body was cut short")
        return line

    def _pieces(self, size):
        while size:
            if not (piece := self.rfile.read(min(size, len(BLOCK)))):
                raise ConnectionAbortedError("the body was cut short")
            size -= len(piece)
            yield piece

    def reply(self, pieces, status=HTTPStatus.OK, content_type="text/plain", pause=0, headers=()):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(sum(map(len, pieces))))
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            for piece in pieces:
                self.wfile.write(piece)
                if pause:
                    time.sleep(pause)

    def log_request(self, *_):
        """The journal has it."""

    def log_error(self, form, *arguments):
        line = self.raw_requestline.decode(errors="replace")
        self.server.journal.note("malformed", self.client_address, error=form % arguments, data=line)
