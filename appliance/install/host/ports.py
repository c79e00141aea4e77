"""Which TCP ports are held on this machine, and whether the front door's are free."""

import errno
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from appliance.install.host.files import text_or_empty

_LISTENING = "0A"
_OURS = re.compile(r"/opt/appliance/.*\0daemons\.(hostd|frontdoor)\0")


class Listener(NamedTuple):
    address: str
    port: int
    holders: dict[int, str]
    """Command lines, by process id."""


def listeners() -> list[Listener]:
    tables = text_or_empty(Path("/proc/net/tcp")) + text_or_empty(Path("/proc/net/tcp6"))
    found = {}
    for row in (row for row in map(str.split, tables.splitlines()) if row[3] == _LISTENING):
        written, _, port = row[1].partition(":")
        words = (int(word, 16).to_bytes(4, sys.byteorder) for word in re.findall(".{8}", written))
        found[f"socket:[{row[9]}]"] = Listener(str(ip_address(b"".join(words))), int(port, 16), {})
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for link in list((process / "fd").iterdir()):
                with suppress(OSError, KeyError):
                    found[str(link.readlink())].holders[int(process.name)] = text_or_empty(process / "cmdline")
    return list(found.values())


def problems(addresses: list[str], ports: dict[str, int]) -> Iterator[str]:
    """`ports` are named by their schemes."""
    for address in addresses:
        if address != "*" and _refusal(address) in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            yield (
                f"{address} is not an address of this machine: change door.listen. A cloud machine's public "
                'address often is not; write "*" then.'
            )
    held = listeners()
    for scheme, port in ports.items():
        others = [each for each in held if each.port == port and not any(map(_OURS.match, each.holders.values()))]
        if holder := next((each for each in others if any(_overlap(each.address, at) for at in addresses)), None):
            yield f"Port {port} is held by {_describe(holder)}: stop that, or set door.{scheme}_port in the inventory."


def _refusal(address: str) -> int | None:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as trial:
            trial.bind((address, 0))
    except OSError as error:
        return error.errno
    return None


def _overlap(held: str, wanted: str) -> bool:
    # A listener on :: usually takes IPv4 too.
    if wanted in ("*", held) or held == "::":
        return True
    first, second = ip_address(held), ip_address(wanted)
    return first.version == second.version and (first.is_unspecified or second.is_unspecified)


def _describe(listener: Listener) -> str:
    if not listener.holders:
        return "a process outside this container"
    pid = min(listener.holders)
    return f"{text_or_empty(Path(f'/proc/{pid}/comm')).strip()} (process {pid})"
