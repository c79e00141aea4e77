"""One request from a workspace: checked, paid for and recorded before any of it leaves."""

import hmac
import logging
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import parse_qs

from twisted.internet.defer import CancelledError, Deferred

from appliance.audit.events import Outcome
from appliance.errors import Unavailable
from appliance.providers.catalogue import Provider
from appliance.providers.formats import Api
from appliance.providers.refusal import Refused
from appliance.providers.requests import Request
from appliance.providers.routes import Route, api_at, find_route
from daemons.model.bill import Bill
from daemons.model.relay import Relay
from daemons.model.upstream import Headers, request_head

if TYPE_CHECKING:
    from daemons.model.connection import Connection

log = logging.getLogger(__name__)

SILENCE_SECONDS = 3600
FAILED = Refused(500, "the model proxy failed; its log on the host has the details", "proxy failure")
_ALWAYS_FORWARDED = (b"accept", b"user-agent")
_KEY_HEADERS = (b"x-api-key", b"authorization", b"x-goog-api-key", b"api-key")


@lru_cache(64)
def _sort_headers(api: Api, names: tuple[bytes, ...]) -> tuple[list[int], list[int]]:
    """The places of those that hold a key, and of those to forward. A client sends the same ones each time."""
    return (
        [place for place, name in enumerate(names) if name in _KEY_HEADERS],
        [place for place, name in enumerate(names) if name in _ALWAYS_FORWARDED or api.headers.fullmatch(name)],
    )


class Call:
    route: Route

    def __init__(self, connection: "Connection", method: bytes, target: bytes) -> None:
        self.connection = connection
        self.guest = connection.guest
        self.provider: Provider | None = None
        self.request: Request | None = None
        self.bill: Bill | None = None
        self.relay: Relay | None = None
        path, _, self._query = target[:2000].decode("latin-1").partition("?")
        self._name, slash, rest = path.removeprefix("/").partition("/")
        self._method, self._path = method.decode(), slash + rest
        self._shown_key = ""
        self._headers = b""
        self._held = 0
        self._task: Deferred[None] | None = None

    def read_head(self, headers: Headers) -> None:
        guest, api = self.guest, api_at(self._name, self._path)
        self._shown_key = guest.key()
        shown, forwarded = _sort_headers(api, tuple([name for name, _ in headers]))
        keys = [word for place in shown for word in headers[place][1].split()[-1:]]
        if "key=" in self._query:
            keys += map(str.encode, parse_qs(self._query).get("key", []))
        fits = keys and all(hmac.compare_digest(key, self._shown_key.encode()) for key in keys)
        # A computer makes its own key and checks it there. The front door has authenticated it.
        if not (fits or guest.subject.computer):
            reason = "this is not the workspace's model key; a new shell has it in APPLIANCE_MODEL_KEY"
            raise Refused(401, reason, "workspace key")
        self.provider = guest.provider(self._name)
        route = find_route(self._name, self._method, self._path, self._query)
        if route is None:
            reason = "only inference routes are served here: the others hold state that workspaces would share"
            raise Refused(404, reason, "route")
        self.route = route.keeping_state() if guest.terms.allows_state else route
        self._headers = b"".join([b"%s: %s\r\n" % headers[place] for place in forwarded])

    def holds(self, size: int) -> None:
        """So much of its body is in memory."""
        more, self._held = size - self._held, size
        self.guest.buffer(more)

    def start(self, body: bytes | bytearray) -> None:
        self._task = Deferred.fromCoroutine(self._run(body))

    async def _run(self, body: bytes | bytearray) -> None:
        guest, provider, route, proxy = self.guest, self.provider, self.route, self.guest.proxy
        assert provider
        try:
            guest.pace()
            self.request = request = await guest.read(route, body)
            body, request.body = (request.body or body) if route.form else b"", None
            self._check()
            await self._key(provider)
            cards = await proxy.prices.cards(provider, request.models) if route.billed else {}
            self.bill = bill = Bill(guest, provider, route, request, len(body), cards)
            bill.check()
            await bill.open()
            link = await guest.pool.take(guest.gateway.id, provider)
            self.relay = relay = Relay(self, bill, link)
            key = await self._key(provider)
            bill.begin()
            relay.send(request_head(provider, route, key, self._headers, len(body)), body, key)
            return
        except CancelledError:
            return
        except Refused as error:
            refusal = error
        except Unavailable as error:
            refusal = Refused(502, str(error), "provider")
        except Exception:
            log.exception("a call failed")
            refusal = FAILED
        self._task = None
        self.cut(refusal)

    async def _key(self, provider: Provider) -> bytes | None:
        key = await self.guest.proxy.keys.get(self.guest.gateway.id, provider.credential)
        if key is None and provider.built_in:
            org, name = self.guest.gateway.name, provider.name
            reason = f"{org} has no {name} key; an admin stores one with `appliance credential set {name} --org {org}`"
            raise Refused(424, reason, "credential")
        return key

    def _check(self) -> None:
        guest, provider, request = self.guest, self.provider, self.request
        if guest.key() != self._shown_key:
            raise Refused(401, "the workspace's model key has been replaced", "workspace key")
        if provider and guest.provider(provider.name) != provider:
            raise Refused(404, f"the endpoint {provider.name} has been changed", "route")
        if provider and request:
            objection = guest.terms.objection(provider.name, request.models, request.reach, self.route.billed)
            if objection:
                raise objection
        if self.bill:
            self.bill.check()

    def review(self) -> None:
        try:
            self._check()
        except Refused as refusal:
            self.cut(refusal)

    def tick(self, now: float) -> None:
        if self.relay and now - self.relay.heard > SILENCE_SECONDS:
            self.cut(Refused(504, f"nothing has passed for {SILENCE_SECONDS // 60} minutes", "silence"))

    def resume(self) -> None:
        if self.relay:
            self.relay.resume()

    def cut(self, refusal: Refused) -> None:
        """End it, and tell the client why in the way that is still open."""
        relay, connection = self.relay, self.connection
        recorded = self._stop("deny" if refusal.status < 500 else "error", refusal.reason)
        if not recorded:
            self.guest.record_refusal(self.provider, self.request, refusal)
        if relay and relay.begun:
            return relay.break_off(refusal.reason)
        body = api_at(self._name, self._path).error_body(refusal.status, refusal.reason)
        headers = b"content-type: application/json\r\ncontent-length: %d\r\n" % len(body)
        if refusal.retry_seconds is not None:
            headers += b"retry-after: %d\r\n" % refusal.retry_seconds
        elif refusal.status < 500:
            headers += b"x-should-retry: false\r\n"
        connection.write(connection.head(refusal.status, headers) + body * (self._method != "HEAD"))
        return connection.answered()

    def abandon(self) -> None:
        whole = self.bill and self.bill.meter and self.bill.meter.ended and self.bill.meter.reported
        self._stop(*(self.relay.verdict() if self.relay and whole else ("error", "the client cancelled the call")))

    def finish(self) -> None:
        assert self.relay
        self._stop(*self.relay.verdict())

    def _stop(self, outcome: Outcome, reason: str) -> bool:
        """Return whether the call has a closing event."""
        task, relay, bill, self._task, self.relay, self.bill = self._task, self.relay, self.bill, None, None, None
        self.holds(0)
        if task:
            task.cancel()
        if relay:
            relay.hang_up()
        return bool(bill and bill.close(outcome, reason))
