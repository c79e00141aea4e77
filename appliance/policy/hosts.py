"""The one reader of hostnames and host patterns. Policy, resolver, dialler and record all use its output."""

import re
import socket
from collections.abc import Callable, Iterator
from functools import cache
from ipaddress import IPv6Address
from pathlib import Path
from typing import NamedTuple, NewType

from appliance.errors import Invalid

Host = NewType("Host", str)
"""A lower-case ASCII name with no final dot, or an IP address in its one canonical spelling."""

WEB_PORTS = (80, 443)
LONGEST_HOST = 253
MOST_RULES = 50_000
_LONGEST_INPUT = 2048
# No possessive quantifiers: Python 3.11.2, which Debian 12 has, gets them wrong.
_LABEL = r"[a-z0-9_][a-z0-9_-]{0,62}(?<!-)"
_NAME = re.compile(rf"(?:{_LABEL}\.)*(?:(?P<number>[0-9]+|0x[0-9a-f]*)|{_LABEL})")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([0-9]{1,5}))?")
_URL = re.compile(r"(?:([a-zA-Z][a-zA-Z0-9+.-]*)://)?([^/?#]*)(.*)", re.DOTALL)
_STARTS_AS_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]{0,30}://")
_BEFORE_URL = re.compile(f",(?={_STARTS_AS_URL.pattern})")
_SCHEME_PORTS = {
    "http": 80,
    "ws": 80,
    "https": 443,
    "wss": 443,
    "ssh": 22,
    "postgres": 5432,
    "postgresql": 5432,
    "mysql": 3306,
    "redis": 6379,
}


def _invalid(text: str, why: str) -> Invalid:
    return Invalid(f"{text[:100]!a} is not a valid host: {why}")


def parse_host(text: str) -> Host:
    if len(text) > _LONGEST_INPUT:
        raise _invalid(text, f"a name has at most {LONGEST_HOST} characters")
    if ":" in text:
        return _parse_ipv6(text)
    name = (text.lower() if text.isascii() else _to_ascii(text)).removesuffix(".")
    if len(name) > LONGEST_HOST:
        raise _invalid(text, f"a name has at most {LONGEST_HOST} characters")
    match = _NAME.fullmatch(name)
    if not match:
        raise _invalid(text, "a name is letters, digits and hyphens, in labels of 1 to 63 joined by dots")
    if not match["number"]:
        return Host(name)
    # Clients read 0x7f.1, 017700000001 and 2130706433 as addresses, so we must too.
    try:
        return Host(socket.inet_ntoa(socket.inet_aton(name)))
    except OSError:
        raise _invalid(text, "it ends in a number but is not an IPv4 address") from None


def _to_ascii(text: str) -> str:
    import idna

    try:
        return idna.encode(text, uts46=True).decode()
    except UnicodeError as error:
        raise _invalid(text, "it is not a valid international name") from error


def _parse_ipv6(text: str) -> Host:
    try:
        address = IPv6Address(text[1:-1] if text[0] == "[" and text[-1] == "]" else text)
    except ValueError:
        raise _invalid(text, "it holds a colon but is not an IPv6 address") from None
    if address.scope_id:
        raise _invalid(text, "an IPv6 zone is not allowed")
    return Host(str(address.ipv4_mapped or address))


def is_address(host: Host) -> bool:
    return ":" in host or (host[-1] <= "9" and host.rpartition(".")[2].isdigit())


def parse_authority(text: str) -> tuple[Host, int | None]:
    """Read `host`, `host:port` or `[v6]:port`."""
    match = _AUTHORITY.fullmatch(text)
    if not match:
        if text.count(":") > 1:
            return parse_host(text), None
        raise _invalid(text, "a port is a number from 1 to 65535")
    port = int(match[2]) if match[2] else None
    if port is not None and not 0 < port < 65536:
        raise _invalid(text, "a port is a number from 1 to 65535")
    return parse_host(match[1]), port


def authority(host: str, port: int | None) -> str:
    shown = f"[{host}]" if ":" in host else host
    return shown if port is None else f"{shown}:{port}"


class Pattern(NamedTuple):
    """What a rule covers. `*.example.com` is every name below example.com, and not example.com itself."""

    host: str
    port: int | None = None

    def __str__(self) -> str:
        return authority(self.host, self.port)

    @property
    def wildcard(self) -> bool:
        return self.host.startswith("*.")


def parse_pattern(text: str) -> Pattern:
    """Read a rule as people type or paste it: a host, `*.host`, either with a port, or a URL."""
    url = _URL.fullmatch(text.strip())
    assert url
    scheme, written, path = url[1], url[2].rpartition("@")[2], url[3]
    if "@" in url[2] and not scheme:
        raise Invalid(f"a rule names a host, with no user before it: write {written[:100]!a}")
    wildcard = written.startswith("*.")
    if "*" in written.removeprefix("*."):
        raise _invalid(written, "a wildcard is a whole first label, as in *.example.com")
    if written.startswith("."):
        raise _invalid(written, f"write *{written[:100]} for the names below it, or leave out the dot")
    host, port = parse_authority(written.removeprefix("*."))
    if is_address(host) and not scheme and re.fullmatch(r"/[0-9]+", path):
        raise _invalid(written + path, "a rule names one host, not a range of addresses")
    if scheme and port is None:
        if scheme.lower() not in _SCHEME_PORTS:
            raise Invalid(f"the port of {scheme}:// is not known: write {authority(host, None)}:PORT")
        usual = _SCHEME_PORTS[scheme.lower()]
        port = None if usual in WEB_PORTS else usual
    if not wildcard:
        return Pattern(host, port)
    if is_address(host):
        raise _invalid(written, "an address has no names below it")
    return Pattern(f"*.{host}", port)


@cache
def _public_suffix_test() -> Callable[[str], bool]:
    """True for each public suffix and each name above one: *.amazonaws.com would cover s3.amazonaws.com."""
    from publicsuffixlist import PSLFILE, PublicSuffixList

    lines = Path(PSLFILE).read_text(encoding="utf-8").splitlines()
    above: set[str] = set()
    for line in lines:
        if line.strip() and not line.startswith(("//", "!")):
            labels = line.split()[0].encode("idna").decode().split(".")
            above.update(".".join(labels[start:]) for start in range(1, len(labels)))
    listed = PublicSuffixList(lines)
    return lambda name: name in above or listed.is_public(name)


def _entries(line: str) -> Iterator[str]:
    for word in line.split():
        for piece in _BEFORE_URL.split(word):
            if _STARTS_AS_URL.match(piece):
                if "," in piece.rstrip(","):
                    raise Invalid("a URL holds a comma, which could also start another host: part hosts with spaces")
                yield piece.rstrip(",")
                continue
            listed, comment, _ = piece.partition("#")
            yield from filter(None, listed.split(","))
            if comment:
                return


def _listed_pattern(entry: str, allowing: bool) -> Pattern:
    pattern = parse_pattern(entry)
    if pattern.host.startswith("0.") and is_address(Host(pattern.host)):
        raise Invalid(f"{entry[:100]!a} is a number and not a host; a port is written after its host, as HOST:5432")
    if allowing and pattern.wildcard and _public_suffix_test()(pattern.host[2:]):
        raise Invalid(f"{pattern.host} covers a public suffix, where anyone can register a name: list the hosts")
    return pattern


def parse_patterns(text: str, allowing: bool = True) -> list[Pattern]:
    """Read a list: patterns parted by lines, spaces or commas, with `#` comments and blank lines.

    A wildcard may cover a public suffix only in a list that does not allow.
    """
    patterns: dict[Pattern, None] = {}
    lines = text.removeprefix("\ufeff").splitlines()
    for number, line in enumerate(lines, 1):
        try:
            for entry in _entries(line):
                patterns[_listed_pattern(entry, allowing)] = None
                if len(patterns) > MOST_RULES:
                    raise Invalid(f"the list is over the limit of {MOST_RULES} rules; a wildcard can stand for many")
        except Invalid as error:
            raise Invalid(f"line {number}: {error}" if len(lines) > 1 else str(error)) from None
    if not patterns:
        raise Invalid("no host is named")
    return list(patterns)
