"""Announcing approval requests. It happens here because control may not connect out."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from appliance.approvals import parse_webhook
from appliance.audit.events import ApprovalAnnounced
from appliance.errors import ApplianceError, Unavailable
from appliance.names import WEBHOOK_CREDENTIAL
from appliance.wire.policy import Announce
from daemons.common.fetching import fetch
from daemons.common.outbound import Outbound
from daemons.egress.guest import Proxy

RETRY_AFTER_SECONDS = (0, 5, 60)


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
        who, headers = f"the webhook at {host}", {"Content-Type": "application/json"}
        status, _ = await self._in_thread(fetch, connection, self._trusted, who, url.decode(), headers, message.body, 0)
        if not 200 <= status < 300:
            raise Unavailable(f"{who} answered {status}")
