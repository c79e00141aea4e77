"""`appliance tunnel`: ssh's ProxyCommand. It joins its standard streams to one WebSocket."""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from hashlib import sha256

import click
from websockets.exceptions import ConnectionClosed, ConnectionClosedOK
from websockets.sync.client import ClientConnection

from appliance.cli.client import call, in_org, signed_in, websocket
from appliance.cli.common import inert, org_option
from appliance.cli.duplex import bytes_heard
from appliance.cli.sign_in import SignIn, read_stored, write_stored
from appliance.errors import ApplianceError, Forbidden, Invalid, Unauthenticated, Unavailable
from appliance.names import parse_name

SUFFIX = ".appliance"
READ_BYTES = 1 << 18
SILENCE_SECONDS = 60
"""The front door says something twice as often."""
REUSE_SECONDS = 1800
"""A connection ends with its token, so only a young one is used again."""
_TOKENS = "attach-tokens.json"


def parse_host(host: str, org: str | None) -> tuple[str | None, str]:
    """NAME or NAME.ORG, with or without the suffix."""
    name, dot, named = host.strip().lower().removesuffix(SUFFIX).partition(".")
    if dot and org not in (None, named):
        raise Invalid(f"{host[:80]!r} and --org name different organisations")
    return parse_name(named, "organisation") if dot else org, parse_name(name, "workspace")


def token_key(to: SignIn, org: str | None, name: str) -> str:
    return sha256(f"{to.origin} {to.token} {org} {name}".encode()).hexdigest()


def open_tunnel(org: str | None, name: str) -> ClientConnection:
    key, path, now = token_key(signed_in(), org, name), in_org(org, "workspaces", name), time.time()
    young = {}
    # The file only saves a request, so nothing that goes wrong with it matters.
    with suppress(ApplianceError, LookupError, TypeError):
        young = {each: kept for each, kept in read_stored(_TOKENS).items() if 0 <= now - kept["made"] < REUSE_SECONDS}
    with suppress(KeyError, Unauthenticated, Forbidden):
        return websocket(f"{path}/tunnel", str(young[key]["secret"]))
    secret = call("POST", f"{path}/attach-tokens", {})["secret"]
    with suppress(ApplianceError):
        write_stored(_TOKENS, young | {key: {"secret": secret, "made": now}})
    return websocket(f"{path}/tunnel", secret)


def _prepare(stream: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.setmode(stream, os.O_BINARY)
    elif sys.platform == "linux":
        import fcntl

        # Larger pieces cost less, here and on the host. It may be no pipe, or over the user's allowance.
        with suppress(OSError):
            fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, 2 * READ_BYTES)


def _send_input(connection: ClientConnection) -> None:
    with suppress(ConnectionClosed, OSError):
        while data := os.read(0, READ_BYTES):
            connection.send(data)
    connection.close()


def _receive(connection: ClientConnection) -> bytes:
    while True:
        heard = bytes_heard(connection)
        try:
            message = connection.recv(SILENCE_SECONDS)
        except TimeoutError:
            if bytes_heard(connection) == heard:
                raise Unavailable(f"{signed_in().origin} has gone silent; check the network") from None
            continue
        if isinstance(message, bytes):
            return message
        raise Unavailable(f"the tunnel was closed: {inert(json.loads(message)['message'])}")


@click.command()
@click.argument("name")
@org_option
def tunnel(name: str, org: str | None) -> None:
    """Carry SSH to a workspace on standard input and output. `appliance ssh-config` sets ssh up to run this."""
    org, name = parse_host(name, org)
    if os.isatty(0):
        raise Invalid(f"this is for ssh to run; use `appliance ssh-config`, and then `ssh {name}{SUFFIX}`")
    for stream in (0, 1):
        _prepare(stream)
    connection = open_tunnel(org, name)
    # A thread, because Windows cannot wait on a pipe and a socket at once.
    threading.Thread(target=_send_input, args=[connection], daemon=True).start()
    try:
        # ssh may close its end first.
        with suppress(ConnectionClosedOK, OSError), open(1, "wb", closefd=False) as output:
            while True:
                output.write(_receive(connection))
                output.flush()
    except ConnectionClosed:
        raise Unavailable(f"the connection to {signed_in().origin} broke off") from None
