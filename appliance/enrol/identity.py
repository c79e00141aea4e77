"""A computer's key, which never leaves it, and what it says of itself."""

import os
import platform
import re
import socket
import sys
from contextlib import suppress
from functools import cache

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from appliance import safekeeping
from appliance.cli.dialling import Untrusted
from appliance.cli.exchange import ask
from appliance.enrol.home import Enrolment, Home
from appliance.errors import Invalid, Unavailable
from appliance.names import LONGEST_NAME
from appliance.wire.computer import PROOF_HEADER, to_be_signed

ANSWER_SECONDS = 20


def make_key(home: Home) -> bytes:
    """Return the public half."""
    key = Ed25519PrivateKey.generate()
    safekeeping.keep(home.key, key.private_bytes_raw())
    return key.public_key().public_bytes_raw()


def load_key(home: Home) -> Ed25519PrivateKey:
    try:
        return Ed25519PrivateKey.from_private_bytes(safekeeping.fetch(home.key) or b"")
    except ValueError:
        raise Invalid(f"{home.key} is lost or damaged; run `appliance unenrol`, and enrol again") from None


def proof(enrolment: Enrolment, key: Ed25519PrivateKey) -> dict[str, str]:
    """The header that proves one request. This blocks."""
    try:
        answer = ask(enrolment.appliance, "GET", f"computers/{enrolment.id}/challenge", seconds=ANSWER_SECONDS)
        challenge = str(answer["challenge"])
    except Untrusted:
        raise Untrusted(
            f"the certificate of {enrolment.origin} is not from the CA that this computer trusts for it, so nothing "
            "was sent. If the operator confirms that the CA has changed, run `appliance unenrol`, and enrol again"
        ) from None
    except (KeyError, TypeError):
        raise Unavailable(f"{enrolment.origin} did not answer as an appliance does") from None
    return {PROOF_HEADER: f"{challenge}.{key.sign(to_be_signed(enrolment.id, challenge)).hex()}"}


def own_name() -> str:
    name = re.sub(r"[^a-z0-9]+", "-", socket.gethostname().partition(".")[0].lower())
    return name[:LONGEST_NAME].strip("-") or "computer"


@cache
def system() -> str:
    if sys.platform == "win32":
        # `platform` would ask WMI, which can hang.
        windows, machine = sys.getwindowsversion(), os.environ.get("PROCESSOR_ARCHITECTURE", "")
        name = f"Windows {windows.major}.{windows.minor}.{windows.build}"
    else:
        name, machine = platform.system().replace("Darwin", f"macOS {platform.mac_ver()[0]}"), platform.machine()
        with suppress(OSError):
            release = platform.freedesktop_os_release()
            name += f", {release['ID']} {release.get('VERSION_ID', '')}".rstrip()
    return re.sub(r"[^ -~]", "?", f"{name}, {machine}")[:60]
