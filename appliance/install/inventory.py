"""Reads the inventory. inventory.example.yaml documents every key."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from appliance.config import GIB, MIB, Limits, Network, PinnedMember, PinnedOrganisation
from appliance.document import Value, load_document, read_limited
from appliance.errors import Invalid, Unavailable
from appliance.install import door, models, presets, record, values
from appliance.install.host.layout import REMEMBERED_SETTINGS
from appliance.install.settings import CredentialFile, Inventory, Settings
from appliance.names import LARGEST_CREDENTIAL, parse_email, parse_name
from appliance.policy.draft import read_setting
from appliance.policy.hosts import parse_patterns
from appliance.policy.risks import Unaccepted, risk_of
from appliance.policy.settings import nearest, parse_key

LARGEST_CA_FILE = MIB

# key: (field of Limits, reader)
_LIMITS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "memory": ("memory_bytes", partial(values.parse_size, least=64 * MIB)),
    "cpus": ("cpus", values.parse_cpus),
    "processes": ("processes", partial(values.parse_count, least=32, most=4_000_000)),
    "disk": ("disk_bytes", partial(values.parse_size, least=512 * MIB)),
    "io": ("io_bytes_per_second", partial(values.parse_size, least=MIB)),
    "connections": ("connections", partial(values.parse_count, least=1, most=1_000_000)),
    "connections_per_second": ("connections_per_second", partial(values.parse_count, least=1, most=1_000_000)),
}


def load_inventory(path: Path) -> Inventory:
    try:
        return _inventory(load_document(path))
    except RecursionError:
        raise Invalid(f"{path} is nested too deeply, or an alias in it refers to itself") from None


def remembered_inventory(path: Path = REMEMBERED_SETTINGS) -> Inventory:
    """What this machine was last installed with, so that leaving out `-i` never unpins anything."""
    try:
        return Inventory(settings=msgspec.json.decode(path.read_bytes(), type=Settings))
    except FileNotFoundError:
        return Inventory()
    except (OSError, msgspec.DecodeError) as error:
        raise Unavailable(f"cannot read {path}: {error}; name an inventory with -i") from None


def _inventory(document: Value) -> Inventory:
    top = document.fields(
        "hosts",
        "domain",
        "door",
        "tls",
        "organisations",
        "network",
        "storage",
        "workspaces",
        "egress",
        "mirrors",
        "models",
        "record",
        "harden",
    )
    stated: dict[str, Any] = {}
    credentials: list[CredentialFile] = []
    if "domain" in top:
        stated["domain"] = top["domain"].parse(values.parse_domain)
    if "door" in top:
        stated["door"] = door.door(top["door"])
    if "tls" in top:
        stated["tls"] = door.tls(top["tls"])
    if "organisations" in top:
        stated["organisations"], credentials = _organisations(top["organisations"])
    if "network" in top:
        stated["network"], stated["extra_cas"] = _network(top["network"])
    storage = top["storage"].fields("pool_size", "package_cache") if "storage" in top else {}
    if size := storage.get("pool_size"):
        stated["pool_bytes"] = size.parse(partial(values.parse_size, least=4 * GIB))
    if size := storage.get("package_cache"):
        stated["package_cache_bytes"] = size.parse(partial(values.parse_size, least=1 << 20))
    if "record" in top:
        stated["record"] = record.settings(top["record"])
    if "workspaces" in top:
        limits = top["workspaces"].fields(*_LIMITS).items()
        stated["limits"] = Limits(**{_LIMITS[key][0]: value.parse(_LIMITS[key][1]) for key, value in limits})
    if "egress" in top:
        stated |= _egress(top["egress"])
    if "mirrors" in top:
        mirrors = top["mirrors"].fields("pip", "npm", "apt", "apt_security", "conda").items()
        stated["mirrors"] = {client: value.parse(values.parse_mirror) for client, value in mirrors}
    if "models" in top and (prices := top["models"].fields("prices").get("prices")):
        stated["model_prices"] = models.prices(prices)
    if "harden" in top:
        stated["harden"] = top["harden"].parse(values.parse_switch)
    hosts = top["hosts"].each(values.parse_ssh_target) if "hosts" in top else Inventory().hosts
    if not hosts:
        raise top["hosts"].error("the list is empty: name a host, or leave the key out to install here")
    return Inventory(hosts=hosts, settings=Settings(**stated), credentials=credentials)


def _organisations(listed: Value) -> tuple[list[PinnedOrganisation], list[CredentialFile]]:
    organisations: dict[str, PinnedOrganisation] = {}
    credentials: list[CredentialFile] = []
    for item in listed.items():
        fields = _named(item, "name", "policy", "accept_risk", "allow", "deny", "members", "endpoints", "credentials")
        name = fields["name"].parse(partial(parse_name, kind="organisation"))
        if name in organisations:
            raise fields["name"].error(f"{name} is listed twice: join the two entries")
        accepted = [each.key for each in fields["accept_risk"].each(parse_key)] if "accept_risk" in fields else []
        organisations[name] = PinnedOrganisation(
            name=name,
            policy=_policy(fields["policy"], accepted) if "policy" in fields else {},
            allow=_patterns(fields["allow"]) if "allow" in fields else [],
            deny=_patterns(fields["deny"], allowing=False) if "deny" in fields else [],
            members=_members(fields["members"]) if "members" in fields else [],
            endpoints=models.endpoints(fields["endpoints"]) if "endpoints" in fields else [],
        )
        if "credentials" in fields:
            credentials += _credentials(name, fields["credentials"])
    return list(organisations.values()), credentials


def _named(item: Value, key: str, *others: str) -> dict[str, Value]:
    """An entry is a mapping or, where it has nothing else to say, just its name."""
    return item.fields(key, *others, required=key) if item.is_mapping else {key: item}


def _policy(mapping: Value, accepted: list[str]) -> dict[str, str]:
    policy: dict[str, str] = {}
    for dotted, key, value in mapping.dotted_entries():
        try:
            setting = parse_key(dotted)
        except Invalid as error:
            raise key.error(str(error)) from None
        if setting.key in policy:
            raise key.error(f"{setting.key} is given twice: keep one")
        policy[setting.key] = read_setting(setting, value, partial(values.parse_policy_value, setting))
        if (risk := risk_of(setting.key, policy[setting.key])) and risk.key not in accepted:
            raise key.error(f"{Unaccepted(risk)}; to accept it, add `accept_risk: [{risk.key}]` beside `policy`")
    return policy


def _patterns(listed: Value, allowing: bool = True) -> list[str]:
    parse = partial(parse_patterns, allowing=allowing)
    return list(dict.fromkeys(str(each) for item in listed.items() for each in item.parse(parse)))


def _members(listed: Value) -> list[PinnedMember]:
    members: dict[str, PinnedMember] = {}
    for item in listed.items():
        fields = _named(item, "email", "role")
        email = fields["email"].parse(parse_email)
        if email in members:
            raise fields["email"].error(f"{email} is listed twice: keep one")
        role = fields["role"].parse(values.parse_role) if "role" in fields else "member"
        members[email] = PinnedMember(email, role)
    return list(members.values())


def _credentials(organisation: str, mapping: Value) -> Iterator[CredentialFile]:
    for key, value in mapping.entries():
        name = key.parse(partial(parse_name, kind="credential"))
        if not value.is_mapping:
            raise value.error("a secret is never written in the inventory: put it in a file, and give `file: PATH`")
        file = value.fields("file", required="file")["file"]
        path = _path(file)
        # The path is not repeated: a secret pasted in its place would be shown.
        if not os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it takes any text
            raise file.error(f"there is no such file (a relative path starts at {file.source.path.parent})")
        try:
            if not read_limited(path, LARGEST_CREDENTIAL).decode().strip():
                raise Invalid(f"{path} is empty")
        except UnicodeDecodeError:
            raise file.error(f"{path} is not text: save it as UTF-8") from None
        except Invalid as error:
            raise file.error(str(error)) from None
        yield CredentialFile(organisation, name, str(path))


def _path(value: Value) -> Path:
    # Path.expanduser raises on an unknown user, where this leaves a path that is then reported as missing.
    return value.source.path.absolute().parent / os.path.expanduser(value.text().replace("\0", "?"))  # noqa: PTH111


def _network(section: Value) -> tuple[Network, list[str]]:
    fields = section.fields("resolvers", "extra_cas", "private_destinations", "proxy", "no_proxy")
    stated: dict[str, Any] = {}
    if "resolvers" in fields:
        stated["resolvers"] = fields["resolvers"].each(values.parse_resolver)
    if "private_destinations" in fields:
        stated["private_destinations"] = fields["private_destinations"].each(values.parse_range)
    if "proxy" in fields:
        stated["proxy"] = fields["proxy"].parse(values.parse_proxy)
    if "no_proxy" in fields:
        stated["no_proxy"] = _patterns(fields["no_proxy"], allowing=False)
    files = fields["extra_cas"].items() if "extra_cas" in fields else []
    return Network(**stated), list(dict.fromkeys(pem for file in files for pem in _certificates(file)))


def _certificates(file: Value) -> list[str]:
    path = _path(file)
    try:
        return values.parse_certificates(read_limited(path, LARGEST_CA_FILE))
    except Invalid as error:
        raise file.error(str(error)) from None


def _egress(section: Value) -> dict[str, Any]:
    fields = section.fields("presets", "default_presets")
    entries = fields["presets"].entries() if "presets" in fields else []
    own = {key.parse(partial(parse_name, kind="preset")): _patterns(hosts) for key, hosts in entries}
    known = list(dict.fromkeys([*presets.DISCOVERED, *presets.BUILT_IN, *own]))

    def parse_preset(text: str) -> str:
        if text.lower() not in known:
            raise Invalid(f"{text[:80]!r} is not a preset: {nearest(text.lower(), known)}")
        return text.lower()

    if "default_presets" not in fields:
        return {"presets": own}
    return {"presets": own, "default_presets": fields["default_presets"].each(parse_preset)}
