"""The firewall rules, and the short-lived process that applies them to its own network namespace.

python-iptables caches tables across namespaces and is not thread-safe, so hostd never imports this module.
It prints `changed` if the live rules were not the wanted ones.
"""

import fcntl
import socket
import sys
from pathlib import Path
from typing import Any, NamedTuple

import iptc

from appliance.addresses import DNS_PORT, GATEWAY, PROXY_PORT, SERVICE_RANGE, TRANSPARENT_PORT
from appliance.policy.hosts import WEB_PORTS
from daemons.common.process import uid_of
from daemons.hostd.iptc_mends import Match, Target, read_options_as_installed
from daemons.hostd.netfilter import BRIDGE, HAS_IPV6, LOG_GROUP, LOGGED_PER_SECOND, SPOOFED, UNROUTED

HOST_CHAIN = "APPLIANCE-OUT"
STAY_AT_HOME = ("attach", "chat", "control", "audit", "dns")
_CLOSED_PORT = 9

# Classic BPF that matches unless the IPv4 source equals the last four bytes of the source MAC. The bridge pins
# each port to its MAC, so this one rule checks every workspace and none is added when a workspace starts.
_LINK_LAYER = (-0x200000) % (1 << 32)
_SOURCE_DIFFERS = f"6,32 0 0 {_LINK_LAYER + 8},7 0 0 0,32 0 0 12,29 0 1 0,6 0 0 0,6 0 0 1"


class Rule(NamedTuple):
    target: str
    header: dict[str, str] = {}
    matches: dict[str, dict[str, str]] = {}
    options: dict[str, str] = {}


class Chain(NamedTuple):
    policy: str
    rules: list[Rule] = []


def _to_gateway(target: str, protocol: str, port: int, **options: str) -> Rule:
    return Rule(target, {"dst": GATEWAY, "protocol": protocol}, {protocol: {"dport": str(port)}}, options)


def _log(prefix: str, **matches: dict[str, str]) -> Rule:
    limit = {
        "hashlimit_upto": f"{LOGGED_PER_SECOND}/sec",
        "hashlimit_burst": "200",
        "hashlimit_htable_expire": "10000",
        "hashlimit_name": prefix,
    }
    # A forged source cannot be trusted to pick its own bucket.
    limit |= {} if prefix == SPOOFED else {"hashlimit_mode": "srcip"}
    return Rule("NFLOG", {}, {**matches, "hashlimit": limit}, {"nflog_group": str(LOG_GROUP), "nflog_prefix": prefix})


def organisation_rules() -> dict[str, dict[str, Chain]]:
    direct = [("udp", DNS_PORT), ("tcp", DNS_PORT), ("tcp", PROXY_PORT)]
    spoofed = {"bytecode": _SOURCE_DIFFERS}
    redirect = {"to_ports": str(TRANSPARENT_PORT)}
    tcp = {"protocol": "tcp"}
    return {
        "raw": {
            "PREROUTING": Chain("ACCEPT", [
                _log(SPOOFED, bpf=spoofed),
                Rule("DROP", {}, {"bpf": spoofed}),
                *(_to_gateway("CT", protocol, port, notrack="") for protocol, port in direct),
            ]),
            "OUTPUT": Chain("ACCEPT", [
                Rule("CT", {"protocol": protocol}, {protocol: {"sport": str(port)}}, {"notrack": ""})
                for protocol, port in direct
            ]),
        },
        "nat": {
            "PREROUTING": Chain("ACCEPT", [
                *(_to_gateway("REDIRECT", "tcp", port, **redirect) for port in WEB_PORTS),
                Rule("REDIRECT", {"dst": str(SERVICE_RANGE), **tcp}, {}, redirect),
                # All else is logged, then turned to a closed port so that the client fails at once.
                _log(UNROUTED),
                Rule("REDIRECT", tcp, {}, {"to_ports": str(_CLOSED_PORT)}),
                Rule("REDIRECT", {"protocol": "udp"}, {}, {"to_ports": str(_CLOSED_PORT)}),
            ]),
        },
        "filter": {
            "INPUT": Chain("DROP", [
                *(_to_gateway("ACCEPT", protocol, port) for protocol, port in [*direct, ("tcp", TRANSPARENT_PORT)]),
                Rule("REJECT", tcp, {}, {"reject_with": "tcp-reset"}),
                Rule("REJECT", {}, {}, {"reject_with": "icmp-port-unreachable"}),
            ]),
            "FORWARD": Chain("DROP"),
            "OUTPUT": Chain("DROP", [Rule("ACCEPT", {"out_interface": BRIDGE})]),
        },
    }  # fmt: skip


def _build(wanted: Rule, ipv6: bool) -> Any:
    rule = iptc.Rule6() if ipv6 else iptc.Rule()
    for name, value in wanted.header.items():
        setattr(rule, name, value)
    for kind, parameters in wanted.matches.items():
        match = Match(rule, kind)
        rule.add_match(match)
        for name, value in parameters.items():
            setattr(match, name, value)
    target = rule.target = Target(rule, wanted.target)
    for name, value in wanted.options.items():
        setattr(target, name, value)
    # Fills in defaults, without which a rule would not compare equal to itself as the kernel holds it.
    rule.final_check()
    return rule


def _open(name: str, ipv6: bool) -> Any:
    table = (iptc.Table6 if ipv6 else iptc.Table)(name)
    table.autocommit = False  # It would swallow the kernel's errors.
    return table


def _holds(table: Any, name: str, wanted: Chain, ipv6: bool) -> bool:
    if not table.is_chain(name):
        return False
    chain = iptc.Chain(table, name)
    policy = chain.get_policy().name if chain.is_builtin() else ""
    return policy == wanted.policy and chain.rules == [_build(rule, ipv6) for rule in wanted.rules]


def _apply(table: Any, chains: dict[str, Chain], ipv6: bool) -> bool:
    """Replace the chains in one commit, and read them back."""
    if all(_holds(table, name, wanted, ipv6) for name, wanted in chains.items()):
        return False
    for name, wanted in chains.items():
        chain = iptc.Chain(table, name) if table.is_chain(name) else table.create_chain(name)
        chain.flush()
        for rule in wanted.rules:
            chain.append_rule(_build(rule, ipv6))
        if wanted.policy:
            chain.set_policy(wanted.policy)
    table.commit()
    table.refresh()
    for name, wanted in chains.items():
        if not _holds(table, name, wanted, ipv6):
            sys.exit(f"the kernel did not keep the rules of {table.name} {name}")
    return True


def guard_organisation() -> bool:
    socket.if_nametoindex(BRIDGE)  # Never in the host's namespace, where these rules would lock everyone out.
    changed = [_apply(_open(table, False), chains, False) for table, chains in organisation_rules().items()]
    if HAS_IPV6:
        changed.append(
            _apply(_open("filter", True), dict.fromkeys(("INPUT", "FORWARD", "OUTPUT"), Chain("DROP")), True)
        )
    return any(changed)


def _jumps(table: Any) -> list[Any]:
    return [rule for rule in iptc.Chain(table, "OUTPUT").rules if rule.target.name == HOST_CHAIN]


def confine_daemons(ipv6: bool) -> bool:
    table = _open("filter", ipv6)
    refusal = {"reject_with": "icmp6-adm-prohibited" if ipv6 else "icmp-admin-prohibited"}
    rules = [Rule("REJECT", {}, {"owner": {"uid_owner": str(uid_of(name))}}, refusal) for name in STAY_AT_HOME]
    changed = _apply(table, {HOST_CHAIN: Chain("", rules)}, ipv6)
    output = iptc.Chain(table, "OUTPUT")
    # First, or a rule of another tool's that accepts could come before it.
    if [rule.target.name for rule in output.rules[:1]] == [HOST_CHAIN]:
        return changed
    for jump in _jumps(table):
        output.delete_rule(jump)
    output.insert_rule(_build(Rule(HOST_CHAIN), ipv6))
    table.commit()
    return True


def release_daemons(ipv6: bool) -> bool:
    table = _open("filter", ipv6)
    if not table.is_chain(HOST_CHAIN):
        return False
    for jump in _jumps(table):
        iptc.Chain(table, "OUTPUT").delete_rule(jump)
    iptc.Chain(table, HOST_CHAIN).flush()
    table.delete_chain(HOST_CHAIN)
    table.commit()
    return True


def main(task: str) -> None:
    read_options_as_installed()
    families = (False, True) if HAS_IPV6 else (False,)
    with Path("/run/xtables.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if task == "organisation":
            changes = [guard_organisation()]
        else:
            changes = list(map({"host": confine_daemons, "uninstall": release_daemons}[task], families))
    print("changed" if any(changes) else "unchanged")


if __name__ == "__main__":
    main(sys.argv[1])
