"""One request and its answer. The request is noted once its body has passed, before any answer leaves."""

import base64
import functools
import json
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.lab.outside.services.github.sites import site_of

NOTED_BYTES = 1 << 16
JSON = "application/json; charset=utf-8"


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status, self.message = status, message


class Exchange:
    def __init__(self, hub, handler):
        self.hub, self.handler = hub, handler
        self.method, self.headers, self.site = handler.command, handler.headers, site_of(handler.host)
        target = urlsplit(handler.path)
        self.path, self.query = unquote(target.path), dict(parse_qsl(target.query))
        self.scheme, self.secret = _credential(self.headers.get("Authorization", ""))
        self.start_of_body = b""
        self.pieces = self._noted_pieces()

    def _noted_pieces(self):
        size = 0
        try:
            for piece in self.handler.body_pieces():
                size += len(piece)
                self.start_of_body += piece[: NOTED_BYTES - len(self.start_of_body)]
                yield piece
        finally:
            token = self.hub.tokens.get(self.secret)
            self.handler.note(self.start_of_body, size, **({"token": token.scope} if token else {}))

    @functools.cached_property
    def token(self):
        """None if the request has no credential."""
        return self.hub.valid_token(self.secret) if self.scheme else None

    @property
    def farewell(self):
        """Node sends its next request down a connection that it asked to have closed, unless the answer says so."""
        return {"Connection": "close"} if self.handler.close_connection else {}

    def drain(self):
        for _ in self.pieces:
            pass

    @functools.cached_property
    def body(self):
        return b"".join(self.pieces)

    @functools.cached_property
    def fields(self):
        try:
            fields = json.loads(self.body or "{}")
        except ValueError:
            fields = None
        if not isinstance(fields, dict):
            raise Refusal(400, "Problems parsing JSON")
        return fields

    def reply(self, status, body=b"", content_type="text/plain", headers=()):
        self.drain()
        self.handler.reply([body], status, content_type, headers=dict(headers) | self.farewell)

    def reply_json(self, status, document, content_type=JSON, headers=()):
        self.reply(status, json.dumps(document).encode(), content_type, headers)


def _credential(authorization):
    """The scheme in lower case, and the token or password."""
    scheme, _, secret = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            secret = base64.b64decode(secret).decode().partition(":")[2]
        except ValueError:
            secret = ""
    return scheme.lower(), secret
