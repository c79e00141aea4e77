"""Clones and fetches. They are relayed, so whatever upstream offers works."""

from appliance.audit.events.git import Fetched
from appliance.config import MIB
from appliance.errors import ApplianceError, Forbidden, NotFound
from appliance.git.names import Repository
from appliance.git.protocol import lines
from daemons.common.streams import only
from daemons.git.client import Client
from daemons.git.exchange import Exchange
from daemons.git.remote import UPLOAD, Moved, Remote, media_type
from daemons.git.tokens import READ, WRITE

LARGEST_REQUEST = 64 * MIB


async def open_for_reading(client: Client, exchange: Exchange, repository: Repository, what: str) -> Remote:
    """`what` is for the record, and is empty where an earlier event covers the request."""
    binding = client.rights.to_read(repository)
    exchange.relies_on = lambda rights: rights.to_read(repository)
    if what:
        await _record(client, repository, what, anonymous=binding is None)
    return Remote(client.broker, client.org_id, repository, binding, READ)


async def open_for_writing(client: Client, exchange: Exchange, repository: Repository, what: str = "") -> Remote:
    """`what` is what will be read on the way, if anything."""
    binding, _ = client.rights.to_write(repository)
    exchange.relies_on = lambda rights: (rights.to_write(repository)[0], rights.gate)
    if what:
        await _record(client, repository, what, anonymous=False)
    return Remote(client.broker, client.org_id, repository, binding, WRITE)


async def _record(client: Client, repository: Repository, what: str, anonymous: bool) -> None:
    await client.record(
        Fetched(**client.identity, outcome="allow", repository=str(repository), what=what, anonymous=anonymous)
    )


async def advertise(client: Client, exchange: Exchange, repository: Repository) -> None:
    remote = await open_for_reading(client, exchange, repository, "refs")
    try:
        async with remote.service(UPLOAD, only(exchange.headers, "git-protocol")) as reply:
            await exchange.relay(200, only(reply.headers, "content-type"), reply.body())
    except (Forbidden, NotFound) as error:
        if remote.binding or isinstance(error, Moved):
            raise
        raise Forbidden(
            f"it is not public, or does not exist, and {client.rights.why_not_granted(repository)}"
        ) from None


async def upload_pack(client: Client, exchange: Exchange, repository: Repository) -> None:
    def explain(error: ApplianceError) -> None:
        # git shows nothing of the body that comes with any other status.
        exchange.respond(200, {"content-type": media_type(UPLOAD, "result")}, lines(f"ERR appliance: {error}"))

    exchange.explain = explain
    with client.broker.storage.file() as request:
        await client.broker.storage.spool(exchange.body(), request, LARGEST_REQUEST, "a fetch's request")
        remote = await open_for_reading(client, exchange, repository, "objects")
        async with remote.service(
            UPLOAD, only(exchange.headers, "git-protocol", "content-encoding"), [request]
        ) as reply:
            await exchange.relay(200, only(reply.headers, "content-type"), reply.body())
