"""Deciding which CA to trust for an appliance, before any secret is sent to it."""

import re
import ssl
import sys

import click

from appliance.cli import sign_in
from appliance.cli.common import say
from appliance.cli.dialling import Untrusted, dial
from appliance.cli.exchange import exchange
from appliance.cli.sign_in import SignIn
from appliance.door.fingerprint import fingerprint_of
from appliance.errors import Invalid, NotFound

LARGEST_CA = 1 << 14


def parse_fingerprint(typed: str) -> str:
    """Also as openssl prints it, and with any separators."""
    digits = re.sub(r"[\s:-]", "", re.sub(r"(?i)^\s*sha-?256( fingerprint)?[=: ]", "", typed))
    if not re.fullmatch("[0-9A-Fa-f]{64}", digits):
        raise Invalid("a SHA-256 fingerprint is 32 pairs of hex digits, like 3F:A0:...")
    return bytes.fromhex(digits).hex(":").upper()


def _offered(origin: str) -> bytes:
    """Over a connection that proves nothing, and so carries nothing."""
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    try:
        with exchange(dial(SignIn(origin), unverified), SignIn(origin), "GET", "ca.crt", seconds=30) as reply:
            # Only the first certificate is shown, so only that one is kept.
            first = "".join(reply.start(LARGEST_CA).decode().strip().partition(ssl.PEM_FOOTER)[:2])
        certificate = ssl.PEM_cert_to_DER_cert(first)
        unverified.load_verify_locations(cadata=certificate)
    except (NotFound, ValueError, ssl.SSLError):
        raise Untrusted(
            f"{origin} has no CA of its own to confirm; add the CA of its certificate to those that this machine "
            "trusts, or name its file in APPLIANCE_CA"
        ) from None
    return certificate


def confirmed(origin: str, expected: str | None) -> SignIn:
    pem = ssl.DER_cert_to_PEM_cert(_offered(origin))
    to, found = SignIn(origin, ca=pem), fingerprint_of(pem)
    if expected not in (None, found):
        raise Untrusted(f"the CA of {origin} has the fingerprint {found}, not the one given, so nothing was sent")
    try:
        dial(to).close()
    except Untrusted:
        raise Untrusted(
            f"the certificate of {origin} is not from the CA that it serves, so nothing was sent. "
            "Someone may be in between, such as a proxy that opens TLS"
            + (". If it has a certificate from a public CA, leave out --fingerprint" if expected else "")
        ) from None
    if expected is None:
        say(f"{origin} has a CA of its own, with the SHA-256 fingerprint\n\n    {found}\n", err=True)
        if not sys.stdin.isatty():
            raise Untrusted("there is no terminal to confirm it on; check it with the operator, and give --fingerprint")
        click.confirm("Is that what the installer printed, or your operator gave you?", abort=True, err=True)
    return to


def settle_trust(origin: str, fingerprint: str | None, afresh: bool) -> SignIn:
    if fingerprint is not None:
        to = confirmed(origin, parse_fingerprint(fingerprint))
    else:
        to = SignIn(origin, ca=sign_in.given_ca() or ("" if afresh else sign_in.known(origin).get("ca", "")))
        try:
            dial(to).close()
        except Untrusted:
            if to.ca:
                raise
            to = confirmed(origin, None)
    if to.ca != sign_in.known(origin).get("ca", ""):
        # It may be another appliance, as at the end of an ssh tunnel, and must not be sent the last one's secrets.
        if (before := sign_in.stored()) and before.origin == origin:
            sign_in.forget()
        sign_in.remember(origin, ca=to.ca, devices={})
    return to
