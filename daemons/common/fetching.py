"""One small HTTP exchange over a connection that the address guard has made. It blocks, and follows no redirect."""

import http.client
import socket
import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from appliance.errors import Unavailable

ANSWER_SECONDS = 10


def fetch(
    connection: socket.socket,
    trusted: Path,
    who: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    most: int,
) -> tuple[int, bytes]:
    """Return the status and up to `most` bytes. The URL may be a secret, so a message names `who` in its place."""
    parts = urlsplit(url)
    host, secure = parts.hostname or "", parts.scheme == "https"
    client = http.client.HTTPConnection(host, parts.port or (443 if secure else 80))
    try:
        connection.settimeout(ANSWER_SECONDS)
        if secure:
            client.default_port = http.client.HTTPS_PORT
            connection = ssl.create_default_context(cafile=trusted).wrap_socket(connection, server_hostname=host)
        client.sock = connection
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        client.request("GET" if body is None else "POST", path, body, {"User-Agent": "appliance", **headers})
        response = client.getresponse()
        return response.status, response.read(most)
    except (OSError, ValueError, http.client.HTTPException) as error:
        why = error if isinstance(error, OSError) else "its answer was not HTTP"
        raise Unavailable(f"{who} failed: {why}") from error
    finally:
        connection.close()
