"""Passing a provider's reply to the client as it arrives, and reading its usage on the way."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from appliance.audit.events import Outcome
from appliance.providers.refusal import Refused
from daemons.model.bill import Bill
from daemons.model.filters import KeyMask, UsageRemover, masked_error
from daemons.model.upstream import Headers, Link

if TYPE_CHECKING:
    from daemons.model.call import Call

LARGEST_ERROR = 1 << 20
STALE_SECONDS = 1
_RELAYED = re.compile(
    rb"content-type|cache-control|retry-after(-ms)?|x-should-retry|(x-)?request-id|x-reasoning-included"
    rb"|anthropic-(ratelimit|fast|priority)-.*|x-ratelimit-.*|openai-(model|processing-ms|version)|x-codex-.*"
)
_REQUEST_ID = re.compile(rb"[\w.:-]{1,100}")


@lru_cache(512)
def _is_relayed(name: bytes) -> bool:
    return bool(_RELAYED.fullmatch(name))


def _fault(reason: str) -> Refused:
    return Refused(502, reason, "provider")


class Relay:
    def __init__(self, call: "Call", bill: Bill, link: Link) -> None:
        self.begun = False
        """Whether the client has been sent any of the reply."""
        self.heard = call.guest.office.monotonic()
        self.endpoint = link.endpoint
        self._call = call
        self._connection = call.connection
        self._bill = bill
        self._link: Link | None = link
        self._headers = b""
        self._error: bytearray | None = None
        self._remover: UsageRemover | None = None
        self._streamed = self._chunked = False
        self._between_events = True

    def send(self, head: bytes, body: bytes | bytearray, key: bytes | None) -> None:
        assert self._link
        self._key, self._mask = key, KeyMask(key)
        self._link.send(head, body, self)

    def request_sent(self) -> None:
        self._call.holds(0)

    def head_arrived(self, status: int, headers: Headers) -> None:
        bill, named = self._bill, dict(headers)
        bill.status = status
        request_id = self._mask.whole(named.get(b"request-id") or named.get(b"x-request-id") or b"")
        bill.request_id = request_id.decode() if _REQUEST_ID.fullmatch(request_id) else None
        if status >= 300:
            bill.meter, self._error = None, bytearray()
        if 300 <= status < 400:
            return self._call.cut(_fault(f"{bill.provider.name} answered with a redirect, which is not followed"))
        if named.get(b"content-encoding", b"identity").lower() != b"identity":
            return self._call.cut(_fault(f"{bill.provider.name} compressed its reply, though it was asked not to"))
        self._headers = self._mask.whole(b"".join([b"%s: %s\r\n" % each for each in headers if _is_relayed(each[0])]))
        kind = named.get(b"content-type", b"")
        self._streamed = b"event-stream" in kind or (bill.request.stream and b"json" not in kind)
        if self._streamed and bill.request.unasked_usage:
            self._remover = UsageRemover()
        if self._error is None and b"content-length" in named and not self._streamed:
            self._headers += b"content-length: %s\r\n" % named[b"content-length"]
        elif self._error is None and self._connection.chunks and status != 204:
            self._headers += b"transfer-encoding: chunked\r\n"
            self._chunked = True
        return None

    def data_arrived(self, data: bytes, last: bool) -> None:
        self.heard = self._call.guest.office.monotonic()
        if last:
            self._link = None
        if self._error is not None:
            return self._take_error(self._error, data, last)
        meter, connection = self._bill.meter, self._connection
        if meter:
            (meter.feed_stream if self._streamed else meter.feed_whole)(data)
            if last:
                meter.finish(self._streamed)
        whole = last and not (meter and not meter.ended)
        if self._remover:
            data = self._remover.filter(data, last)
        if data := self._mask.filter(data, last):
            self._between_events = data.endswith((b"\n\n", b"\r\n\r\n"))
        data = self._framed(data) + (b"0\r\n\r\n" if whole and self._chunked else b"")
        if not self.begun:
            self.begun, data = True, connection.head(self._bill.status or 0, self._headers) + data
        if whole:
            self._call.finish()
        connection.write(data)
        if whole:
            connection.answered()
        elif last:
            self.link_lost()
        elif connection.unsent and self._link:
            self._link.pause()
        return None

    def _framed(self, data: bytes) -> bytes:
        return b"%x\r\n%s\r\n" % (len(data), data) if self._chunked and data else data

    def _take_error(self, error: bytearray, data: bytes, last: bool) -> None:
        error += data
        status, connection = self._bill.status or 0, self._connection
        if len(error) > LARGEST_ERROR:
            self._call.cut(_fault(f"{self._bill.provider.name} answered {status}, with too long a body to pass on"))
        elif last:
            body = masked_error(bytes(error), self._key)
            self._call.finish()
            connection.write(connection.head(status, self._headers + b"content-length: %d\r\n" % len(body)) + body)
            connection.answered()

    def link_lost(self) -> None:
        # A server may close a kept connection just as a request arrives on it.
        at_once = self._call.guest.office.monotonic() - self.heard < STALE_SECONDS
        if self._link and self._link.idle_since and self._bill.status is None and at_once:
            self._bill.void()
        self._call.cut(_fault(f"the connection to {self._bill.provider.name} ended before its reply was complete"))

    def verdict(self) -> tuple[Outcome, str]:
        if self._error is not None:
            return "error", f"{self._bill.provider.name} answered {self._bill.status}"
        if self._bill.meter and self._bill.meter.failed:
            return "error", f"{self._bill.provider.name} sent an error within its reply"
        return "ok", ""

    def resume(self) -> None:
        if self._link:
            self._link.resume()

    def hang_up(self) -> None:
        if self._link:
            if not self._link.sent and self._bill.status is None:
                self._bill.void()
            self._link.close()
            self._link = None

    def break_off(self, reason: str) -> None:
        """The reply is left without its end, so that no client can take it for whole."""
        connection, form = self._connection, self._call.route.form
        if self._streamed and self._between_events and form:
            connection.write(self._framed(form.error_event(reason)))
        connection.answered(closing=True)
