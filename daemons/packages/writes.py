"""Requests with a body: the known queries, and whatever a workspace sends where publishing is allowed."""

from functools import partial

from appliance.audit.events.packages import PackageWritten
from appliance.config import GIB
from appliance.errors import Invalid
from appliance.packages import queries
from appliance.packages.documents import inflated
from appliance.packages.headers import ANSWERED, PUBLISHED, for_reading
from appliance.policy.packages import Refused
from daemons.common.streams import only
from daemons.packages import upstream
from daemons.packages.call import Call
from daemons.packages.spools import SMALL_BYTES

LARGEST_UPLOAD = GIB
_WRITES = ("PUT", "POST", "PATCH", "DELETE")


async def query(call: Call, reader: queries.Reader) -> None:
    guest, spools = call.guest, call.guest.proxy.spools

    def rewritten(encoding: str) -> bytes:
        return queries.rewritten(reader, inflated(spool.read(), encoding, queries.LARGEST_QUERY))

    try:
        with spools.new() as spool:
            await spools.fill(spool, call.body(), queries.LARGEST_QUERY)
            job = partial(rewritten, call.headers.get("content-encoding", ""))
            body = await spools.work(SMALL_BYTES, guest.parsing, job)
    except Invalid as error:
        raise Refused(str(error), "query") from None
    headers = only(for_reading(call.headers), "accept-encoding") | upstream.AGENT | {"content-type": "application/json"}
    if login := await upstream.login_for(guest, call.location):
        headers["authorization"] = login
    sending = guest.proxy.connections.send(
        guest.gateway.id, "POST", call.origin, call.location.path, headers, [body], repeatable=True
    )
    async with sending as reply:
        await call.pass_on(reply, call.location)


async def publish(call: Call) -> None:
    """With the workspace's own login. The organisation's could mint tokens, so it is never lent to a write."""
    guest = call.guest
    call.require(call.require_publishing)
    if call.method not in _WRITES:
        raise Refused("a package registry is sent only reads and writes", "method")
    with guest.proxy.spools.new() as spool:
        size = await guest.proxy.spools.fill(spool, call.body(), LARGEST_UPLOAD)
        await guest.record(
            PackageWritten(**guest.identity, outcome="allow", host=call.origin.host, method=call.method, bytes_out=size)
        )
        headers = only(call.headers, *PUBLISHED) | upstream.AGENT
        target = call.location._replace(query=call.query).target
        async with guest.proxy.connections.send(
            guest.gateway.id, call.method, call.origin, target, headers, [spool]
        ) as reply:
            if reply.from_proxy:
                await call.pass_on(reply, call.location)
            else:
                told = only(reply.headers, *ANSWERED, "location", "www-authenticate")
                await call.answer(reply.status, told, reply.body())
