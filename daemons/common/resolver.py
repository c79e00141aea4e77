"""Turning a name that is about to be dialled into addresses."""

import socket
from collections.abc import Callable
from typing import Any, NamedTuple

from twisted.internet.defer import Deferred, DeferredList
from twisted.names import client, dns, hosts
from twisted.names.error import DNSNameError

from appliance.policy.hosts import Host, is_address, parse_authority
from daemons.common.links import Reactor

MOST_REMEMBERED = 10_000
SHORTEST_SECONDS = 1
LONGEST_SECONDS = 60
_RETRIES_AFTER_SECONDS = (1, 2, 3)


class Resolved(NamedTuple):
    addresses: list[str]
    seconds: float = SHORTEST_SECONDS
    problem: str = ""


Lookup = Callable[[Host], Deferred[Resolved]]


class Resolver:
    def __init__(self, clock: Reactor, look_up: Lookup) -> None:
        self._clock = clock
        self._look_up = look_up
        self._remembered: dict[Host, tuple[float, Resolved]] = {}
        self._waiting: dict[Host, list[Callable[[Resolved], None]]] = {}

    def resolve(self, host: Host, then: Callable[[Resolved], None]) -> None:
        remembered = self._remembered.get(host)
        if remembered and self._clock.seconds() < remembered[0]:
            then(remembered[1])
        elif is_address(host):
            then(Resolved([host]))
        elif host in self._waiting:
            self._waiting[host].append(then)
        else:
            self._waiting[host] = [then]
            lookup = self._look_up(host).addErrback(lambda failure: Resolved([], problem=str(failure.value)))
            lookup.addCallback(self._resolved, host)

    def _resolved(self, resolved: Resolved, host: Host) -> None:
        if len(self._remembered) >= MOST_REMEMBERED:
            self._remembered.clear()
        seconds = min(max(resolved.seconds, SHORTEST_SECONDS), LONGEST_SECONDS)
        self._remembered[host] = (self._clock.seconds() + seconds, resolved)
        for then in self._waiting.pop(host):
            then(resolved)


def dns_lookup(reactor: Reactor, resolvers: list[str]) -> Lookup:
    """Ask /etc/hosts, then the chosen resolvers or the host's own. No search domain is ever added."""
    servers = [(host, port or 53) for host, port in map(parse_authority, resolvers)]
    remote: Any = client.Resolver(None if servers else b"/etc/resolv.conf", servers, reactor=reactor)
    local: Any = hosts.Resolver()

    async def ask(resolver: Any, host: Host) -> Resolved:
        name = host.encode()
        queries = [resolver.lookupAddress, resolver.lookupIPV6Address]
        results = await DeferredList([query(name, _RETRIES_AFTER_SECONDS) for query in queries], consumeErrors=True)
        records = [record for answered, result in results if answered for record in result[0]]
        families = {dns.A: socket.AF_INET, dns.AAAA: socket.AF_INET6}
        addresses = [socket.inet_ntop(families[r.type], r.payload.address) for r in records if r.type in families]
        if addresses:
            return Resolved(addresses, min(record.ttl for record in records))
        silent = any(not answered and not result.check(DNSNameError) for answered, result in results)
        return Resolved([], 10 if silent else 1, "the resolver gave no answer" if silent else "no such name")

    async def look_up(host: Host) -> Resolved:
        resolved = await ask(local, host)
        return resolved if resolved.addresses else await ask(remote, host)

    return lambda host: Deferred.fromCoroutine(look_up(host))
