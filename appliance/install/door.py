"""Reads the inventory's `door` and `tls` sections. Their paths are on the host, where the files are renewed."""

import re
from functools import partial
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit

from appliance.config import EVERY_ADDRESS, Acme, OwnCertificate
from appliance.document import Value
from appliance.errors import Invalid
from appliance.install import values
from appliance.install.host.addresses import web_address
from appliance.install.settings import StatedDoor
from appliance.names import parse_email
from appliance.policy.hosts import authority, parse_authority

_parse_port = partial(values.parse_count, least=1, most=65535)


def _parse_http_port(text: str) -> int:
    return 0 if text.lower() in ("off", "false", "no", "none") else _parse_port(text)


def _parse_listen(text: str) -> str:
    try:
        return text if text == EVERY_ADDRESS else str(ip_address(text.strip("[]").replace("%", " ")))
    except ValueError:
        raise Invalid(
            f'{text[:80]!r} is not an address: write it like 10.0.0.5, or "*" for all, with no port'
        ) from None


def _parse_front_end(text: str) -> str:
    network = values.parse_range(text)
    if ip_network(network).prefixlen == 0:
        raise Invalid("that would believe anyone's forwarded headers: give the front end's own addresses")
    return network


def door(section: Value) -> StatedDoor:
    fields = section.fields("listen", "https_port", "http_port", "front_end")
    listen = fields["listen"].each(_parse_listen) if "listen" in fields else []
    if EVERY_ADDRESS in listen and len(listen) > 1:
        raise fields["listen"].error('"*" is every address: list it alone, or leave it out')
    return StatedDoor(
        listen=listen,
        https_port=fields["https_port"].parse(_parse_port) if "https_port" in fields else None,
        http_port=fields["http_port"].parse(_parse_http_port) if "http_port" in fields else None,
        front_end=fields["front_end"].each(_parse_front_end) if "front_end" in fields else [],
    )


def _parse_host_path(text: str) -> str:
    # The text is not repeated: a key pasted in its place would be shown.
    if not re.fullmatch(r"/[^\0\n]{1,4000}", text):
        raise Invalid("give the whole path of a file on the host, starting with /")
    return text


def _parse_server(text: str) -> str:
    address = web_address(text)
    if address is None or not address.startswith("https:") or re.search("[@?#]", text):
        raise Invalid("write the address of the CA's directory like https://ca.example.com/acme/directory")
    parse_authority(urlsplit(address).netloc)
    return address + "/" * text.endswith("/")


def _parse_provider(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{1,30}", text.lower()) or text.lower() in ("manual", "true", "yes", "on"):
        raise Invalid("name a DNS provider with an API as `lego dnshelp` does, like route53 or rfc2136")
    return text.lower()


def _parse_resolver(text: str) -> str:
    host, port = parse_authority(values.parse_resolver(text))
    return authority(host, port or 53)


def _acme(section: Value) -> Acme:
    readers = {"email": parse_email, "server": _parse_server, "dns": _parse_provider, "secrets": _parse_host_path}
    fields = section.fields(*readers, "resolvers", required="email")
    stated: dict[str, Any] = {key: fields[key].parse(read) for key, read in readers.items() if key in fields}
    if "resolvers" in fields:
        stated["resolvers"] = fields["resolvers"].each(_parse_resolver)
    return Acme(**stated)


def tls(section: Value) -> OwnCertificate | Acme | None:
    fields = section.fields("certificate", "key", "acme")
    if "acme" in fields:
        if len(fields) > 1:
            raise section.error("give a certificate of your own or `acme`, not both")
        return _acme(fields["acme"])
    if not fields:
        return None
    if "certificate" not in fields:
        raise section.error("`certificate` is missing")
    chain = fields["certificate"].parse(_parse_host_path)
    return OwnCertificate(chain, fields["key"].parse(_parse_host_path) if "key" in fields else chain)
