"""Finds the hosts that each package client in the image will need, by asking its registry."""

import html
import json
import re
import socket
import ssl
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Protocol
from urllib.parse import urljoin, urlsplit

import dns.exception
import dns.nameserver
import dns.resolver

from appliance.config import HostConfig, Network
from appliance.errors import Invalid
from appliance.install.host.downloads import proxy_variables
from appliance.install.host.layout import DEFAULT_IMAGE
from appliance.policy.hosts import WEB_PORTS, Host, Pattern, is_address, parse_authority, parse_pattern

Address = IPv4Address | IPv6Address

_SECONDS = 8
_MOST_REDIRECTS = 5
_LARGEST_PAGE = 1 << 20
# Small, old and everywhere: any mirror can be asked for these.
_WELL_KNOWN = {"pypi": "six/", "npm": "is-number", "apt": "InRelease"}
# Loopback and link-local addresses are left out on purpose: no mirror opens those to a workspace.
_PRIVATE = [ip_network(text) for text in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")]


class Outside(Protocol):
    network: Network

    def get(self, url: str, limit: int) -> tuple[str | None, bytes]:
        """Where the address redirects to, or else the start of its content. Raises OSError."""

    def resolve(self, host: str) -> list[Address]: ...


@dataclass
class Registry:
    patterns: list[str]
    private_hosts: list[str]
    notes: list[str] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list, compare=False)


def image_clients() -> dict[str, list[str]]:
    """Where each of the default image's clients goes, by preset."""
    clients: dict[str, list[str]] = json.loads((DEFAULT_IMAGE / "clients.json").read_bytes())
    return clients


def discover(
    name: str, addresses: list[str], stated: list[str] | None, previous: HostConfig, outside: Outside
) -> Registry:
    """`addresses` come from the image's client; `stated` is the inventory's own list, which replaces them."""
    configured = stated if stated is not None else [_pattern(address) for address in addresses]
    linked: list[str] = []
    notes = []
    for address in addresses if stated is None else []:
        try:
            _follow_links(name, address, outside, linked)
        except OSError as error:
            notes.append(
                f"{_pattern(address)} did not say where its files are ({error}). If workspaces are refused "
                f"a download, list the hosts under egress.presets.{name} in the inventory."
            )
    # A registry that is down for a minute must not cost workspaces the hosts that it named before.
    if notes and set(configured) <= set(before := previous.presets.get(name, [])):
        linked += before
    # Only a mirror that is itself inside the private network may lead further into it.
    private = _private_hosts(configured, previous, outside)
    if private or _is_inside(configured, outside):
        private += _private_hosts(linked, previous, outside)
    indexes = [address for address in addresses if address.endswith("/")]
    return Registry(sorted({*configured, *linked}), sorted(set(private)), notes, indexes)


def _pattern(url: str) -> str:
    host, port = parse_authority(urlsplit(url).netloc.rpartition("@")[2])
    return str(Pattern(host, None if port in WEB_PORTS else port))


def _follow_links(name: str, address: str, outside: Outside, hosts: list[str]) -> None:
    # An address with no final slash is a place that the client downloads from, not an index.
    if not address.endswith("/"):
        return
    url, page = fetch(address + _WELL_KNOWN[name], _LARGEST_PAGE, outside, hosts)
    if name == "apt":
        return
    links = _python_links(page) if name == "pypi" else _npm_links(page)
    if not links:
        raise OSError("its answer lists no file")
    fetch(_link(url, links[-1]), 1, outside, hosts)


def fetch(url: str, limit: int, outside: Outside, hosts: list[str]) -> tuple[str, bytes]:
    """Follows redirects, and adds each host on the way to `hosts`."""
    for _ in range(_MOST_REDIRECTS + 1):
        hosts.append(_pattern(url))
        location, content = outside.get(url, limit)
        if location is None:
            return url, content
        url = _link(url, location)
    raise OSError("it redirects too often")


def _link(page: str, written: str) -> str:
    with suppress(ValueError, Invalid):
        url = urljoin(page, written)
        if urlsplit(url).scheme in ("http", "https") and _pattern(url):
            return url
    raise OSError("it links to something other than a web address")


def _python_links(page: bytes) -> list[str]:
    links = re.findall(r"""href=["']?([^"'\s>]+)""", page.decode(errors="replace"), re.IGNORECASE)
    return [html.unescape(link) for link in links if re.search(r"\.(whl|tar\.gz)", link)]


def _npm_links(page: bytes) -> list[str]:
    try:
        return [str(version["dist"]["tarball"]) for version in json.loads(page)["versions"].values()]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []


def _private_addresses(host: str, outside: Outside) -> list[Address] | None:
    found = [ip_address(host)] if is_address(Host(host)) else outside.resolve(host)
    return [address for address in found if any(address in each for each in _PRIVATE)] if found else None


def _exact_hosts(patterns: list[str]) -> set[str]:
    return {pattern.host for pattern in map(parse_pattern, patterns) if not pattern.wildcard}


def _is_inside(patterns: list[str], outside: Outside) -> bool:
    return any(_private_addresses(host, outside) for host in _exact_hosts(patterns))


def _private_hosts(patterns: list[str], previous: HostConfig, outside: Outside) -> list[str]:
    """The hosts that the proxy would refuse for resolving to a private address."""
    opened = [ip_network(text) for text in outside.network.private_destinations]

    def is_refused(host: str) -> bool:
        addresses = _private_addresses(host, outside)
        if addresses is None:
            return host in previous.network.private_hosts
        return any(all(address not in each for each in opened) for address in addresses)

    return list(filter(is_refused, _exact_hosts(patterns)))


class Web:
    """The outside world as the inventory describes it. No request carries a credential."""

    def __init__(self, network: Network, roots: str, seconds: float = _SECONDS) -> None:
        self.network = network
        self._seconds = seconds
        self._proxies = urllib.request.getproxies_environment() | {
            name.removesuffix("_proxy"): value
            for name, value in proxy_variables(network.proxy, network.no_proxy).items()
        }
        self._tls = ssl.create_default_context(cadata=roots.encode("ascii", "ignore").decode())

    def get(self, url: str, limit: int) -> tuple[str | None, bytes]:
        host = urlsplit(url).hostname or ""
        if any(address.is_link_local for address in self.resolve(host)):
            raise OSError("it links to a link-local address")
        direct = urllib.request.proxy_bypass_environment(host, self._proxies)  # type: ignore[attr-defined]
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler({} if direct else self._proxies))
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler(context=self._tls))
        opener.add_handler(urllib.request.UnknownHandler())
        try:
            with opener.open(url, timeout=self._seconds) as response:
                if 300 <= response.status < 400 and "Location" in response.headers:
                    return response.headers["Location"], b""
                if response.status != 200:
                    raise OSError(f"it answered {response.status}")
                return None, response.read(limit)
        except (HTTPException, ValueError) as error:
            raise OSError("its answer is not valid HTTP") from error

    def resolve(self, host: str) -> list[Address]:
        """As the egress proxy will: through the inventory's resolvers, if it names any."""
        with suppress(ValueError):
            return [ip_address(host)]
        try:
            if not self.network.resolvers:
                return [ip_address(found[4][0]) for found in socket.getaddrinfo(host, None)]
            resolver = dns.resolver.Resolver(configure=False)
            resolver.nameservers = [
                dns.nameserver.Do53Nameserver(address, port or 53)
                for address, port in map(parse_authority, self.network.resolvers)
            ]
            return [ip_address(found) for found in resolver.resolve_name(host, lifetime=_SECONDS).addresses()]
        except (OSError, UnicodeError, dns.exception.DNSException):
            return []
