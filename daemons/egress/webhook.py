"""Announcing approval requests. It happens here because control may not connect out."""

import http.client
import socket
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from appliance.approvals import parse_webhook
from appliance.audit.events import ApprovalAnnounced
from appliance.errors import ApplianceError, Unavailable
from appliance.names import WEBHOOK_CREDENTIAL
from appliance.wire.policy import Announce
from daemons.common.outbound import Outbound
from daemons.egress.guest import Proxy

RETRY_AFTER_SECONDS = (0, 5, 60)
ANSWER_SECONDS = 10


class Webhooks:
    def __init__(self, proxy: Proxy, trusted: Path, in_thread: Callable[..., Deferred[Any]]) -> None:
        self._proxy = proxy
        self._trusted = trusted
        self._in_thread = in_thread
        self._outbound = Outbound(proxy.dialler)

    async def announce(self, message: Announce, org_name: str | None) -> None:
        problem = ""
        for delay in RETRY_AFTER_SECONDS:
            await deferLater(self._proxy.reactor, delay)
            try:
                url = await self._proxy.dialler.secrets(message.org_id, WEBHOOK_CREDENTIAL)
                if url is None:
                    return
                await self._post(message, url)
                problem = ""
                break
            except ApplianceError as error:
                problem = str(error)
        event = ApprovalAnnounced(
            chain=message.org_id,
            org=org_name,
            outcome="error" if problem else "ok",
            reason=problem,
            request=message.request_id,
        )
        self._proxy.office.recorder.note(event)

    async def _post(self, message: Announce, url: bytes) -> None:
        host, port = parse_webhook(url)
        connection = await self._outbound.connect(message.org_id, host, port)
        await self._in_thread(self._exchange, connection, host, port, url.decode(), message.body)

    def _exchange(self, connection: socket.socket, host: str, port: int, url: str, body: bytes) -> None:
        """The URL is a secret, so no message quotes it. Redirects are not followed."""
        parts = urlsplit(url)
        client = http.client.HTTPConnection(host, port)
        try:
            connection.settimeout(ANSWER_SECONDS)
            if parts.scheme == "https":
                client.default_port = http.client.HTTPS_PORT
                context = ssl.create_default_context(cafile=self._trusted)
                connection = context.wrap_socket(connection, server_hostname=host)
            client.sock = connection
            path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            client.request("POST", path, body, {"Content-Type": "application/json", "User-Agent": "appliance"})
            status = client.getresponse().status
        except (OSError, http.client.HTTPException) as error:
            why = error if isinstance(error, OSError) else "its answer was not HTTP"
            raise Unavailable(f"the webhook at {host} failed: {why}") from error
        finally:
            connection.close()
        if not 200 <= status < 300:
            raise Unavailable(f"the webhook at {host} answered {status}")
