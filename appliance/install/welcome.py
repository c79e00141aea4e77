"""The installer's last words: how to reach the console, trust it and sign in. It runs on the host."""

import re
import socket
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

import psutil

from appliance.cli.client import call_as_root
from appliance.config import EVERY_ADDRESS, HostConfig, is_local_name, load_config
from appliance.door.fingerprint import fingerprint_of
from appliance.install.host import lockout
from appliance.install.host.outcome import Outcome, report
from appliance.install.settings import THIS_MACHINE
from appliance.policy.hosts import authority, parse_authority
from appliance.wire import hostd

ACME_SECONDS = 60
UNKNOWN_HOST = "THIS-SERVER"
_EXAMPLE_ADDRESS = "203.0.113.7"


class Login(NamedTuple):
    """How the operator reaches this host by ssh."""

    user: str
    host: str
    port: int | None


def stated_login(target: str) -> Login:
    user, _, rest = target.rpartition("@")
    return Login(user, *parse_authority(rest))


def connected_login(user: str, connection: str) -> Login:
    """From sshd's SSH_CONNECTION. A cloud machine sees only its private address, which a laptop cannot use."""
    client, _, server, port = connection.split()
    is_translated = ip_address(client).is_global and not ip_address(server).is_global
    return Login(user, UNKNOWN_HOST if is_translated or ip_address(server).is_loopback else server, int(port))


def _own_login() -> Login:
    user = lockout.operator().pw_name
    # sudo drops the variable, and the shell that called it still has it.
    for process in [psutil.Process(), *psutil.Process().parents()]:
        with suppress(psutil.Error, KeyError, ValueError):
            return connected_login(user, process.environ()["SSH_CONNECTION"])
    ports = lockout.ports_sshd_holds()
    return Login(user, _public_address() or UNKNOWN_HOST, None if 22 in ports else min(ports, default=None))


def _public_address() -> str | None:
    own = (each.address for link in psutil.net_if_addrs().values() for each in link if each.family == socket.AF_INET)
    return next((address for address in own if ip_address(address).is_global), None)


def reaching(config: HostConfig, login: Login, public: str | None) -> Iterator[str]:
    door, domain = config.door, config.domain
    yield f"The console is at {config.origin}"
    if door.front_end:
        yield f"Have your front end pass {domain} and *.{domain} by HTTPS to port {door.https_port} of this host."
    elif is_local_name(domain) or door.is_private:
        yield from _tunnelling(config, login)
    else:
        yield f"It needs {_records(domain, public, door.ports.values())}."
    if is_local_name(domain):
        by_address = f"`--domain {(public or _EXAMPLE_ADDRESS).replace('.', '-')}.sslip.io`"
        yield (
            "To go public, now or later, run the installer again with `--domain dev.example.com`. That needs "
            f"{_records('dev.example.com', public, (443, 80))}. With no DNS of your own, use a name that spells out "
            f"the address{f': {by_address}' if public else f', like {by_address}'}. Each domain gets a CA of its own."
        )


def _records(domain: str, public: str | None, ports: Iterable[int]) -> str:
    listed = " and ".join(map(str, ports))
    return f"DNS records for {domain} and *.{domain} that lead to {public or 'this host'}, and TCP {listed} open"


def _tunnelling(config: HostConfig, login: Login) -> Iterator[str]:
    door = config.door
    inside = authority("127.0.0.1" if door.listen[0] == EVERY_ADDRESS else door.listen[0], door.https_port)
    outside = door.https_port if door.https_port >= 1024 else 8443
    port = "" if login.port in (None, 22) else f" -p {login.port}"
    yield "To reach it from another computer, leave this running there:"
    yield f"  ssh -L {outside}:{inside}{port} {login.user}{'@' * bool(login.user)}{login.host}"
    advice = [
        f"{UNKNOWN_HOST} is the name or address that you ssh to." * (login.host == UNKNOWN_HOST),
        f"{config.domain} and the names below it must lead to 127.0.0.1 there." * (not is_local_name(config.domain)),
        f"Then open https://{config.domain}:{outside}, or any other local port that you put first in that line.",
    ]
    yield " ".join(filter(None, advice))


def trusting(config: HostConfig, local: hostd.LocalAuthority) -> Iterator[str]:
    if local.pem:
        served = "The certificate comes" if config.domain in local.names else "Editors' and previews' certificates come"
        yield (
            f"{served} from this appliance's own CA, so a browser warns until it trusts that; docs/tls.md has the "
            f"other choices. The CA is at {config.origin}/v1/ca.crt and its SHA-256 fingerprint is:"
        )
        yield f"  {fingerprint_of(local.pem)}"


def signing_in(config: HostConfig) -> Iterator[str]:
    org = f" --org {config.organisations[0].name}" if len(config.organisations) > 1 else ""
    yield f"Root on the host needs no sign-in: try `appliance ws create demo{org}`."
    if not any(each["has_password"] or each["single_sign_on"] for each in call_as_root("GET", "operators")):
        yield "Open this link to become the first operator. It works once, within a day, and replaces any earlier one:"
        yield f"  {call_as_root('POST', 'operators/links', {})['link']}"


def _certificate_warnings() -> list[str]:
    """A first order by ACME takes a few seconds, and its outcome is worth waiting for."""
    deadline = time.monotonic() + ACME_SECONDS
    while True:
        warnings = hostd.ask(hostd.Survey(), hostd.Surveyed).warnings
        if not any(hostd.NO_CERTIFICATE_YET in each for each in warnings) or time.monotonic() > deadline:
            return warnings
        time.sleep(0.5)


def welcome(target: str) -> Outcome:
    config = load_config()
    login = _own_login() if target == THIS_MACHINE else stated_login(target)
    is_public = re.fullmatch(r"[0-9.]+", login.host) and ip_address(login.host).is_global
    paragraphs = [
        *reaching(config, login, login.host if is_public else _public_address()),
        *(f"Warning: {warning}" for warning in _certificate_warnings()),
        *trusting(config, hostd.ask(hostd.ReadAuthority(), hostd.LocalAuthority)),
        *signing_in(config),
    ]
    return Outcome(False, paragraphs)


if __name__ == "__main__":
    report(lambda: welcome(sys.argv[1]))
