"""The addresses of collectors, to which the record is forwarded."""

import re
from typing import NamedTuple

from appliance.errors import Invalid
from appliance.policy.hosts import Host, authority, parse_authority

_PORTS = {"tls": 6514, "https": 443}


class Collector(NamedTuple):
    scheme: str
    host: Host
    port: int
    path: str

    def __str__(self) -> str:
        return f"{self.scheme}://{authority(self.host, self.port)}{self.path}"


def parse_collector(text: str) -> Collector:
    if "@" in text or "?" in text:
        raise Invalid(
            "every user of the host can read a collector's address: leave out the user, password and query, "
            "and store its secret with `appliance audit forward secret`"
        )
    match = re.fullmatch(r"(tls|https)://([^/#]+)(/[!\"$-~]*)?", text.strip(), re.IGNORECASE)
    scheme, path = (match[1].lower(), match[3] or "/") if match else ("", "")
    if not match or (scheme == "tls" and path != "/"):
        raise Invalid("write a syslog collector as tls://HOST:PORT, and a webhook as https://HOST/PATH")
    host, port = parse_authority(match[2])
    return Collector(scheme, host, port or _PORTS[scheme], path if scheme == "https" else "")
