"""Reading HTTP/1.1 messages. Bodies are framed afresh, so the two hops can never disagree about where one ends."""

import httptools

from appliance.door.heads import Headers

LAST_CHUNK = b"0\r\n\r\n"
CHUNKED = b"transfer-encoding: chunked\r\n"
MOST_HEADERS = 256


class Message:
    def __init__(self) -> None:
        self.headers: Headers = []
        self.named: dict[bytes, bytes] = {}
        self.pieces: list[bytes] = []
        """Of the body, since they were last taken."""
        self.headed = self.complete = self.keep_alive = self.followed = False
        self.framing = 0
        """The bytes that were read since the last piece of body."""

    def on_message_begin(self) -> None:
        if self.complete:
            self.followed = True
            raise ConnectionError

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.headed:
            self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_body(self, piece: bytes) -> None:
        self.pieces.append(piece)
        self.framing = 0

    def on_message_complete(self) -> None:
        self.complete = True

    def take_body(self, chunked: bool) -> list[bytes]:
        pieces, self.pieces = self.pieces, []
        if chunked and pieces:
            pieces = [b"%x\r\n" % sum(map(len, pieces)), *pieces, b"\r\n"]
        return [*pieces, LAST_CHUNK] if chunked and self.complete else pieces

    def _feed(self, parser: httptools.HttpRequestParser | httptools.HttpResponseParser, data: bytes) -> bytes | None:
        """Return what follows an upgrade. Raise ValueError if it is not HTTP."""
        self.framing += len(data)
        try:
            parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return data[upgrade.args[0] :]
        except httptools.HttpParserError:
            if not self.complete:
                raise ValueError("it is not valid HTTP/1.1") from None
            self.followed = True
        if len(self.headers) > MOST_HEADERS:
            raise ValueError(f"it has over {MOST_HEADERS} headers")
        return None

    def _name_headers(self) -> None:
        self.named, self.headed, self.framing = dict(self.headers), True, 0
        if len(self.headers) > MOST_HEADERS or self.named.get(b"transfer-encoding", b"chunked").lower() != b"chunked":
            raise ConnectionError


class Request(Message):
    def __init__(self) -> None:
        super().__init__()
        self.method = self.target = b""
        self.modern = True
        self.after_upgrade: bytes | None = None
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)

    def on_url(self, part: bytes) -> None:
        self.target += part

    def on_headers_complete(self) -> None:
        assert self._parser
        self._name_headers()
        self.method, self.keep_alive = self._parser.get_method(), self._parser.should_keep_alive()
        self.modern = self._parser.get_http_version() == "1.1"
        if len(self.named) != len(self.headers):
            for name, joint in ((b"cookie", b"; "), (b"x-forwarded-for", b","), (b"host", b","), (b"origin", b",")):
                if name in self.named:
                    self.named[name] = joint.join(value for key, value in self.headers if key == name)

    def feed(self, data: bytes) -> None:
        assert self._parser
        self.after_upgrade = self._feed(self._parser, data)
        if self.complete:
            self.forget_parser()

    def forget_parser(self) -> None:
        """The two refer to each other."""
        self._parser = None

    @property
    def chunked(self) -> bool:
        return b"transfer-encoding" in self.named

    @property
    def websocket(self) -> bool:
        return self.after_upgrade is not None


class Reply(Message):
    def __init__(self, to_head: bool) -> None:
        super().__init__()
        self.status = 0
        self.after_upgrade: bytes | None = None
        self.remaining: int | None = None
        """Of a body whose length was stated."""
        self._to_head = to_head
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        # Servers written for a lesson end their lines with a bare LF, and browsers accept that.
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True)

    def on_headers_complete(self) -> None:
        assert self._parser
        self.status, self.keep_alive = self._parser.get_status_code(), self._parser.should_keep_alive()
        if self.status < 200 and self.status != 101:
            # Dropped: an early hint would make a browser fetch before it has seen the CSP.
            self.headers = []
            return
        self._name_headers()
        if self._to_head or self.status in (204, 304):
            self.complete, self.remaining = True, 0
        elif b"content-length" in self.named:
            self.remaining = int(self.named[b"content-length"])

    def on_body(self, piece: bytes) -> None:
        if self.complete:
            raise ConnectionError
        self.pieces.append(piece)
        self.framing = 0
        if self.remaining:
            self.remaining -= len(piece)

    def on_message_complete(self) -> None:
        self.complete = self.headed

    def feed(self, data: bytes) -> None:
        if self._parser:
            self.after_upgrade = self._feed(self._parser, data)
            if self.complete or self.remaining is not None:
                self.forget_parser()
        elif self.remaining:
            # Counting needs no parser, which would copy every byte.
            self.followed = len(data) > self.remaining
            self.on_body(data[: self.remaining])
            self.complete = not self.remaining

    def forget_parser(self) -> None:
        self._parser = None
