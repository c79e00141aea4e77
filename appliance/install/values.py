"""Readers for the inventory's single values. Each returns one canonical form, or says how to write it."""

import re
import ssl
from decimal import Decimal
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from appliance.config import Role
from appliance.errors import Invalid
from appliance.install.host.addresses import web_address
from appliance.policy.hosts import authority, is_address, parse_authority, parse_host
from appliance.policy.settings import Setting, nearest
from appliance.text import SIZE_UNITS, show_size

LONGEST_DOMAIN = 200
_SWITCHES = dict.fromkeys(["true", "yes", "on"], True) | dict.fromkeys(["false", "no", "off"], False)
_SIZE = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)\s*([kmgt])(?:i?b?)(?:/s)?", re.IGNORECASE | re.ASCII)
_LARGEST_SIZE = 1024 * SIZE_UNITS["t"]
_SSH_USER = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_ROLES: dict[str, Role] = {"member": "member", "admin": "admin", "auditor": "auditor"}


def parse_switch(text: str) -> bool:
    if text.lower() not in _SWITCHES:
        raise Invalid(f"{text[:80]!r} is not a switch: {nearest(text.lower(), ['true', 'false'])}")
    return _SWITCHES[text.lower()]


def parse_size(text: str, least: int) -> int:
    match = _SIZE.fullmatch(text)
    if not match:
        raise Invalid(f"{text[:80]!r} is not a size: write a number and a unit, like 512M or 1.5G")
    size = int(Decimal(match[1]) * SIZE_UNITS[match[2].lower()])
    if not least <= size <= _LARGEST_SIZE:
        raise Invalid(f"{text} is out of range: give from {show_size(least)} to {show_size(_LARGEST_SIZE)}")
    # Filesystems and cgroups count in pages.
    return size - size % 4096


def parse_count(text: str, least: int, most: int) -> int:
    if not re.fullmatch(r"[0-9][0-9_]{0,15}", text) or not least <= int(text.replace("_", "")) <= most:
        raise Invalid(f"{text[:80]!r} is not a whole number from {least} to {most}")
    return int(text.replace("_", ""))


def parse_cpus(text: str) -> float:
    if not re.fullmatch(r"[0-9]{0,4}\.?[0-9]{1,3}", text) or not 0.1 <= float(text) <= 1024:
        raise Invalid(f"{text[:80]!r} is not a number of cores from 0.1 to 1024: write it like 2 or 0.5")
    return float(text)


def parse_dollars(text: str) -> float:
    if not re.fullmatch(r"\$?(?:[0-9]{1,6}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})", text):
        raise Invalid(f"{text[:80]!r} is not a price in dollars: write it like 3 or 0.25, with a point for decimals")
    return float(text.removeprefix("$"))


def parse_role(text: str) -> Role:
    if text.lower() not in _ROLES:
        raise Invalid(f"{text[:80]!r} is not a role: {nearest(text.lower(), list(_ROLES))}")
    return _ROLES[text.lower()]


def parse_policy_value(setting: Setting, text: str) -> str:
    """YAML has several words for each switch position; a setting knows only its own."""
    if text.lower() in _SWITCHES:
        meanings = ("true", "on") if _SWITCHES[text.lower()] else ("false", "off")
        text = next((meaning for meaning in meanings if meaning in setting.values), text)
    return setting.parse(text)


def parse_domain(text: str) -> str:
    if re.search(r"[:/@]", text):
        raise Invalid("a domain is a name alone, with no scheme, port or path: write it like dev.example.com")
    domain = parse_host(text.strip())
    if is_address(domain):
        raise Invalid(f"{domain} is an address: give a name, like dev.example.com")
    if len(domain) > LONGEST_DOMAIN:
        raise Invalid(f"the domain leaves no room for the names below it: use at most {LONGEST_DOMAIN} characters")
    return domain


def parse_ssh_target(text: str) -> str:
    user, at, rest = text.removeprefix("ssh://").rpartition("@")
    if at and not _SSH_USER.fullmatch(user):
        raise Invalid("write a host as HOST, USER@HOST or USER@HOST:PORT, with no password")
    return f"{user}{at}{authority(*parse_authority(rest))}"


def parse_resolver(text: str) -> str:
    host, port = parse_authority(text)
    # parse_host also reads short and octal forms, which here are slips of the hand: 10.0.53 is not 10.0.0.53.
    if not is_address(host) or (":" not in host and text.partition(":")[0] != host):
        raise Invalid(f"{text[:80]!r} is not a resolver's address: write it like 10.0.0.53 or 10.0.0.53:5353")
    return host if port is None else authority(host, port)


def parse_range(text: str) -> str:
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        raise Invalid(f"{text[:80]!r} is not a range of addresses: write it like 10.20.0.0/16") from None
    if ip_address(text.partition("/")[0]) != network.network_address:
        raise Invalid(f"{text} is not the start of its range: write {network}, or the one address alone")
    return str(network)


def parse_proxy(text: str) -> str:
    if "@" in text:
        raise Invalid(
            "the proxy's address must not hold a user or password: put user:password in a file, "
            "and name that file as each organisation's `proxy` credential"
        )
    match = re.fullmatch(r"(?:http://)?([^/?#]+)/?", text, re.IGNORECASE)
    host, port = parse_authority(match[1]) if match else (None, None)
    if host is None or port is None:
        raise Invalid("write the proxy's address as http://HOST:PORT")
    return f"http://{authority(host, port)}"


def parse_mirror(text: str) -> str:
    if "@" in text or "?" in text:
        raise Invalid("every workspace can read a mirror's address: leave out the user, password and query")
    address = web_address(text)
    if address is None:
        raise Invalid("write a mirror's address like https://mirror.example.com/path")
    parse_authority(urlsplit(address).netloc)
    return address


def parse_certificates(content: bytes) -> list[str]:
    """Only the certificates are taken, so a key kept in the same file goes nowhere."""
    try:
        found = [ssl.PEM_cert_to_DER_cert(block.decode()) for block in _CERTIFICATE.findall(content)]
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=b"".join(found))
    except (ValueError, ssl.SSLError):
        raise Invalid(
            "the file holds no valid PEM certificate: convert a binary one with `openssl x509 -inform der`"
        ) from None
    return [ssl.DER_cert_to_PEM_cert(certificate) for certificate in found]
