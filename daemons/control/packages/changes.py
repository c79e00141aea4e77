"""Changing an organisation's package rules and its logins at private registries."""

import re
import time
from collections.abc import Sequence

from appliance.audit.events import CredentialRemoved
from appliance.audit.events.packages import PackageRuleChanged
from appliance.errors import Conflict, Invalid, NotFound
from appliance.packages.hosts import login_name
from appliance.packages.names import Selector
from appliance.policy.hosts import Host, parse_host, parse_pattern
from appliance.policy.packages import MOST_RULES
from appliance.wire import hostd
from daemons.control.context import Context
from daemons.control.directory import Actor, Org
from daemons.control.packages.policy import Kind, StoredRule

LONGEST_NOTE = 200


def _stated(context: Context, org: Org, kind: Kind) -> dict[Selector, str]:
    return {rule.selector: rule.note for rule in context.packages.rules(org) if rule.kind == kind}


def add(context: Context, actor: Actor, org: Org, kind: Kind, selectors: Sequence[Selector], note: str) -> None:
    note, stated = " ".join(note.split()), _stated(context, org, kind)
    if len(note) > LONGEST_NOTE or not note.isprintable():
        raise Invalid(f"a reason is up to {LONGEST_NOTE} printable characters")
    new = [each for each in dict.fromkeys(selectors) if each not in stated or note not in ("", stated[each])]
    if len(stated.keys() | set(new)) > MOST_RULES:
        raise Conflict(f"an organisation has at most {MOST_RULES:,} rules of a kind; NAME alone covers every version")
    events = [
        PackageRuleChanged(**org.by(actor.name), reason=note, kind=kind, pattern=str(each), in_force=True)
        for each in new
    ]
    with context.journal.change(events, waits=kind == "exempt"):
        for each in new:
            context.store.put(
                "package_rules", StoredRule(org.id, kind, *each, note, actor.name, time.time()), "REPLACE"
            )
    context.take_effect()


def remove(context: Context, actor: Actor, org: Org, kind: Kind, selectors: Sequence[Selector]) -> None:
    stated, unique = _stated(context, org, kind), list(dict.fromkeys(selectors))
    for missing in (each for each in unique if each not in stated):
        raise NotFound(f"{org.name} has no rule `{kind} {missing}`; write it as `appliance packages rules` shows it")
    events = [PackageRuleChanged(**org.by(actor.name), kind=kind, pattern=str(each), in_force=False) for each in unique]
    with context.journal.change(events, waits=kind == "block"):
        for each in unique:
            statement = "DELETE FROM package_rules WHERE (org_id, kind, registry, name, version) = (?, ?, ?, ?, ?)"
            context.store.execute(statement, org.id, kind, *each)
    context.take_effect()


def _host(written: str) -> Host:
    return parse_host(parse_pattern(written).host)


def log_in(context: Context, actor: Actor, org: Org, written: str, secret: str) -> None:
    host, secret = _host(written), secret.removeprefix("\ufeff").strip()
    if not context.policies.registries.registries(host):
        raise NotFound(
            f"{host} is not a package registry here; the operator names one under `mirrors` or `egress.presets` "
            "in the inventory"
        )
    if not (re.fullmatch(r"[!-~]+", secret) or (":" in secret and secret.isprintable())) or len(secret) > 8192:
        raise Invalid("a registry's login is a token alone, or user:password, on one line")
    context.tell_hostd(hostd.SetCredential(hostd.Org(org.id, org.name), actor.name, login_name(host), secret.encode()))
    context.take_effect()


def log_out(context: Context, actor: Actor, org: Org, written: str) -> None:
    host = _host(written)
    try:
        context.tell_hostd(hostd.RemoveCredential(org.id, login_name(host)))
    except NotFound:
        raise NotFound(f"{org.name} has no login at {host}; see `appliance packages list`") from None
    context.journal.note(CredentialRemoved(**org.by(actor.name), name=login_name(host)))
    context.take_effect()
