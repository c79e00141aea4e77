"""Calling the REST API over the operator's socket."""

import json
import socket
import time
from typing import Any

from appliance import paths
from appliance.errors import Forbidden, Unavailable, error_for

RESTART_SECONDS = 4
ANSWER_SECONDS = 300
_UNRESERVED = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_")


def quoted(text: str) -> str:
    raw = text.encode(errors="surrogateescape")
    return "".join(chr(byte) if byte in _UNRESERVED else f"%{byte:02X}" for byte in raw)


def _connect(patience: float) -> socket.socket:
    if not (hasattr(socket, "AF_UNIX") and paths.CONFIG.exists()):
        raise Unavailable("no appliance is installed on this machine; run this on its host, or run `appliance install`")
    deadline = time.monotonic() + patience
    while True:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(paths.OPERATOR_SOCKET))
            return connection
        except OSError as error:
            connection.close()
            if isinstance(error, PermissionError):
                raise Forbidden("only root can do this on the host; use sudo") from None
            if time.monotonic() >= deadline:
                raise Unavailable(f"the control daemon is not running; its log is in {paths.LOGS}") from None
        time.sleep(0.05)


def call(
    method: str, path: str, body: Any = None, patience: float = RESTART_SECONDS, seconds: float | None = ANSWER_SECONDS
) -> Any:
    """One HTTP/1.0 exchange. `http.client` would add a tenth to the time from `ws create` to a first command."""
    payload = b"" if body is None else json.dumps(body).encode()
    head = f"{method} /v1/{path} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {len(payload)}\r\n\r\n"
    try:
        with _connect(patience) as connection, connection.makefile("rb") as reply:
            connection.settimeout(seconds)
            connection.sendall(head.encode() + payload)
            reply_head, _, content = reply.read().partition(b"\r\n\r\n")
        status, answer = int(reply_head[9:12]), json.loads(content or "null")
    except (OSError, ValueError):
        raise Unavailable(
            f"the control daemon failed before it answered, so the outcome is not known; its log is in {paths.LOGS}"
        ) from None
    if status >= 400:
        raise error_for(status, answer["error"])
    return answer


def in_org(org: str | None, *parts: str, **query: str | None) -> str:
    """The path of something in an organisation: with none named, in whichever one fits."""
    path = "/".join(map(quoted, ["orgs", "-" if org is None else org, *parts]))
    parameters = "&".join(f"{name}={quoted(value)}" for name, value in query.items() if value is not None)
    return f"{path}?{parameters}" if parameters else path
