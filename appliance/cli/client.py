"""Calling the REST API: through the front door once signed in, and otherwise over the operator's socket.

Every path here is what follows `/v1/`. What only the front door needs is imported late, to keep root's commands quick.
"""

import json
import socket
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from appliance import paths
from appliance.cli.refusals import refusal
from appliance.cli.sign_in import SignIn, current
from appliance.errors import Forbidden, Unauthenticated, Unavailable

if TYPE_CHECKING:
    import ssl

    from websockets.sync.client import ClientConnection

    from appliance.cli.exchange import Reply

RESTART_SECONDS = 4
ANSWER_SECONDS = 300
_UNRESERVED = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_")


def quoted(text: str) -> str:
    raw = text.encode(errors="surrogateescape")
    return "".join(chr(byte) if byte in _UNRESERVED else f"%{byte:02X}" for byte in raw)


def is_remote() -> bool:
    return current() is not None


def signed_in() -> SignIn:
    if found := current():
        return found
    raise Unauthenticated("this goes through the front door, which needs a sign-in; run `appliance login URL`")


def _connect(patience: float) -> socket.socket:
    if not (hasattr(socket, "AF_UNIX") and paths.CONFIG.exists()):
        raise Unavailable(
            "you are not signed in, and no appliance is installed on this machine; "
            "run `appliance login URL`, or `appliance install`"
        )
    deadline = time.monotonic() + patience
    while True:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(paths.OPERATOR_SOCKET))
            return connection
        except OSError as error:
            connection.close()
            if isinstance(error, PermissionError):
                raise Forbidden(
                    "you are not signed in; run `appliance login URL`, or use sudo to be the operator"
                ) from None
            if time.monotonic() >= deadline:
                raise Unavailable(f"the control daemon is not running; its log is in {paths.LOGS}") from None
        time.sleep(0.05)


def call(
    method: str, path: str, body: Any = None, patience: float = RESTART_SECONDS, seconds: float | None = ANSWER_SECONDS
) -> Any:
    if to := current():
        from appliance.cli.exchange import ask

        return ask(to, method, path, body, seconds)
    return call_as_root(method, path, body, patience, seconds)


def call_as_root(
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
        raise refusal(status, content, None)
    return answer


def stream(
    method: str,
    path: str,
    body: Iterable[bytes] | None = None,
    headers: dict[str, str] | None = None,
    seconds: float | None = ANSWER_SECONDS,
) -> "Reply":
    """A request of any size, in constant memory: `with stream(...) as reply: for piece in reply: ...`.

    `seconds` is the longest silence. A refusal is raised, and so is a reply that is cut short.
    """
    from appliance.cli.exchange import exchange

    to = current()
    return exchange(tls_socket() if to else _connect(RESTART_SECONDS), to, method, path, body, headers, seconds)


def tls_socket() -> "ssl.SSLSocket":
    """Connected to the front door, verified, blocking, and with nothing sent. `signed_in()` has its origin."""
    from appliance.cli.dialling import dial

    return dial(signed_in())


def websocket(path: str, token: str | None = None) -> "ClientConnection":
    """Use it in a `with`. One thread may send while another receives, and neither holds the other up."""
    from appliance.cli.duplex import upgrade

    to = signed_in()
    return upgrade(tls_socket(), to._replace(token=token or to.token), path)


def in_org(org: str | None, *parts: str, **query: str | None) -> str:
    """The path of something in an organisation: with none named, in whichever one fits."""
    path = "/".join(map(quoted, ["orgs", "-" if org is None else org, *parts]))
    parameters = "&".join(f"{name}={quoted(value)}" for name, value in query.items() if value is not None)
    return f"{path}?{parameters}" if parameters else path
