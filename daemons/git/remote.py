"""One upstream repository, spoken to in git's own protocol. No git process ever has a token or a connection."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import IO

from appliance.errors import ApplianceError, Forbidden, Invalid, NotFound, Unavailable
from appliance.git import protocol
from appliance.git.names import Repository
from appliance.git.protocol import DATA, DELIMITER, FAILURE, FLUSH, Advertisement, Packets, Report, Update, lines
from appliance.policy.git import Binding
from appliance.text import inert
from daemons.common.connections import Body, Reply
from daemons.common.streams import Headers, read_up_to
from daemons.git.broker import Broker
from daemons.git.tokens import Scope, basic

UPLOAD, RECEIVE = "git-upload-pack", "git-receive-pack"
LARGEST_ADVERTISEMENT = 64 << 20
MOST_MESSAGE_BYTES = 1 << 16
_VERSION_2 = {"git-protocol": "version=2"}


class Moved(NotFound):
    pass


def media_type(service: str, part: str) -> str:
    return f"application/x-{service}-{part}"


class Remote:
    def __init__(
        self,
        broker: Broker,
        org_id: str,
        repository: Repository,
        binding: Binding | None,
        permissions: Mapping[str, str],
    ) -> None:
        self.broker = broker
        self.org_id = org_id
        self.repository = repository
        self.binding = binding
        self.permissions = permissions
        wanted = tuple(permissions.items())
        self._scope = Scope(org_id, repository.account, binding, (repository.name,), wanted) if binding else None

    def permitted(self, permissions: Mapping[str, str]) -> "Remote":
        return Remote(self.broker, self.org_id, self.repository, self.binding, permissions)

    def forget_token(self) -> None:
        """One that was cut down to what the App had, since the App may be given more before the next try."""
        if self._scope:
            self.broker.tokens.forget(self._scope, only_if_short=True)

    @asynccontextmanager
    async def request(
        self, path: str, headers: Headers, body: Body | None = None, repeatable: bool = True
    ) -> AsyncIterator[Reply]:
        """A GET, or with a body a POST. Any answer but 200 is raised, in upstream's words."""
        method, url = "GET" if body is None else "POST", f"{self.repository.url}/{path}"
        async with self.broker.request(
            self.org_id, self._scope, basic, method, url, headers, body or (), repeatable
        ) as reply:
            if reply.status != 200:
                raise await self.failure(reply)
            yield reply

    async def failure(self, reply: Reply) -> ApplianceError:
        readable = reply.content_type == "text/plain" or reply.content_type.endswith("json")
        said = (await read_up_to(MOST_MESSAGE_BYTES, reply.body()) or b"") if readable else b""
        words = inert(" ".join(reply.without_secrets(said).decode(errors="replace").split()))[:500]
        text = f"{reply.host} answered {reply.status} for {self.repository.short}" + (f": {words}" if words else "")
        if reply.status in (301, 302, 307, 308):
            place = inert(reply.headers.get("location", "").partition("/info/")[0].partition("?")[0])
            return Moved(f"{self.repository.short} has moved to {place}; use that address")
        # Never 401, on which git would ask for a password.
        return {401: Forbidden, 403: Forbidden, 404: NotFound}.get(reply.status, Unavailable)(text)

    @asynccontextmanager
    async def service(self, name: str, headers: Headers, body: Body | None = None) -> AsyncIterator[Reply]:
        """The service's advertisement, or with a body its result."""
        expected = media_type(name, "advertisement" if body is None else "result")
        path = f"info/refs?service={name}" if body is None else name
        sent = headers if body is None else {**headers, "content-type": media_type(name, "request"), "accept": expected}
        async with self.request(path, sent, body, repeatable=name == UPLOAD) as reply:
            if reply.content_type != expected:
                raise Unavailable(f"{reply.host} did not answer as a git server does")
            yield reply

    async def advertisement(self) -> Advertisement:
        async with self.service(RECEIVE, {}) as reply:
            found = protocol.parse_advertisement(await reply.read(LARGEST_ADVERTISEMENT))
        if not found.capabilities >= {"atomic", "side-band-64k", "report-status"}:
            raise Unavailable(f"{reply.host} offers no atomic push, without which a push could land unlabelled")
        return found

    async def default_branch(self) -> str | None:
        request = lines("command=ls-refs") + DELIMITER + lines("symrefs", "ref-prefix HEAD") + FLUSH
        async with self.service(UPLOAD, _VERSION_2, [request]) as reply:
            return protocol.parse_default_branch(await reply.read(LARGEST_ADVERTISEMENT))

    async def fetch(self, wanted: Collection[str], had: Collection[str]) -> AsyncIterator[bytes]:
        """A thin pack."""
        options = ["thin-pack", "ofs-delta", "no-progress", *(f"want {each}" for each in wanted)]
        request = (
            lines("command=fetch") + DELIMITER + lines(*options, *(f"have {each}" for each in had), "done") + FLUSH
        )
        packets = Packets()
        async with self.service(UPLOAD, _VERSION_2, [request]) as reply:
            async for piece in reply.body():
                for payload in filter(None, packets.feed(piece)):
                    if payload.startswith((FAILURE, b"ERR ")):
                        raise Unavailable(
                            f"{reply.host} could not be fetched from: {protocol.to_text(payload[:300])!a}"
                        )
                    if payload.startswith(DATA):
                        yield payload[1:]

    async def push(self, updates: Sequence[Update], pack: IO[bytes]) -> tuple[Report, bytes]:
        """All or none. Return upstream's report, and what it said beside that."""
        packets, report, said = Packets(), bytearray(), bytearray()
        async with self.service(RECEIVE, {}, [protocol.request_updates(updates), pack]) as reply:
            try:
                async for piece in reply.body():
                    for payload in filter(None, packets.feed(piece)):
                        if payload.startswith(DATA):
                            report += payload[1:]
                        elif len(said) < MOST_MESSAGE_BYTES:
                            said += payload[1:]
                found = protocol.parse_report(bytes(report))
            except Invalid as error:
                raise Unavailable(f"{reply.host} failed: {error}") from None
        messages = reply.without_secrets(bytes(said))
        if not found.unpack:
            raise Unavailable(f"{reply.host} gave no report {protocol.to_text(messages[-300:])!a}")
        return found, messages
