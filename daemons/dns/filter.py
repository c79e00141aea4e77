"""Deciding, recording and answering one workspace's lookups. Nothing is ever sent upstream."""

from functools import cache
from typing import Any

import dns.name
import dns.rdatatype

from appliance.addresses import GATEWAY, HELP_HOST
from appliance.audit.events import Lookup, LookupFlood
from appliance.errors import Invalid
from appliance.policy.egress import Decision, Subject
from appliance.policy.hosts import Host, is_address, parse_host
from appliance.protocols.dns import Unanswerable, answer, parse_query, refuse
from daemons.common.tenants import Gateway, Office, Tenant

NOT_A_HOST = Decision("deny", "that is not a valid host name", "malformed")


def host_of(labels: list[bytes]) -> Host | None:
    """The host that a lookup is about: apt's `_http._tcp.example.com` is about example.com."""
    if len(labels) > 2 and labels[0][:1] == b"_" and labels[1].lower() in (b"_tcp", b"_udp"):
        labels = labels[2:]
    written = b".".join(labels)
    if written.count(b".") != len(labels) - 1 or not written.isascii():
        return None
    try:
        host = parse_host(written.decode())
    except Invalid:
        return None
    return None if is_address(host) else host


@cache
def _type_name(query_type: int) -> str:
    return dns.rdatatype.to_text(dns.rdatatype.RdataType.make(query_type))


class Asker(Tenant):
    flood = LookupFlood

    def __init__(self, office: Office, gateway: Gateway, subject: Subject) -> None:
        super().__init__(office, gateway, subject)
        self.streams: set[Any] = set()

    def depart(self) -> None:
        for transport in list(self.streams):
            transport.abortConnection()
        super().depart()

    def reply_to(self, packet: bytes) -> bytes | None:
        try:
            query = parse_query(packet)
        except Unanswerable as unanswerable:
            return unanswerable.reply
        host = host_of(query.labels)
        if host == HELP_HOST:
            return answer(packet, query, GATEWAY)
        decision = self.decide(host, None) if host else NOT_A_HOST
        key = (host or packet[12 : query.end], decision.rule)
        if not self.folder.absorbs(key, decision.outcome, self.office.monotonic()):
            shown = host or dns.name.Name(query.labels).to_text()
            event = Lookup(
                **self.identity,
                outcome=decision.outcome,
                reason=decision.reason,
                host=shown,
                query_type=_type_name(query.type),
                rule=decision.rule,
            )
            self.folder.write(key, event)
            if decision.outcome == "deny" and host and not host.endswith(".arpa"):
                self.report(host, None, decision.reason, decision.askable and "." in host)
        if not host or decision.outcome == "deny":
            return refuse(packet, query, decision.reason)
        return answer(packet, query, self.gateway.policy.address_for(self.subject, host))
