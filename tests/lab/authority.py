"""The lab's certificate authority and its archive signing key. Only lab hosts trust them."""

import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.lab import cache
from tests.lab.commands import call

NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


def layer():
    return cache.layer("authority", Path(__file__).read_text(), _build)


def issue(authority, name, path):
    """Write a server's key and certificate to one file."""
    pem = call(
        *("openssl", "req", "-x509", *NEW_KEY, "-keyout", "-", "-days", "90", "-subj", "/O=Lab server"),
        *("-CA", authority / "ca.crt", "-CAkey", authority / "ca.key", "-set_serial", secrets.randbits(63)),
        *("-addext", f"subjectAltName=DNS:{name}", "-addext", "basicConstraints=critical,CA:FALSE"),
        *("-addext", "extendedKeyUsage=serverAuth"),
    )
    path.write_text(pem)


def clearsign(authority, text):
    with _gpg() as gpg:
        call(*gpg, "--import", authority / "archive.key")
        return call(*gpg, "--clearsign", "--digest-algo", "SHA256", input=text)


def _build(directory):
    call(
        *("openssl", "req", "-x509", *NEW_KEY, "-days", "3650", "-subj", "/CN=Appliance lab CA"),
        *("-keyout", directory / "ca.key", "-out", directory / "ca.crt"),
        *("-addext", "keyUsage=critical,keyCertSign,cRLSign"),
    )
    with _gpg() as gpg:
        call(*gpg, "--quick-generate-key", "Appliance lab archive", "ed25519", "sign", "never")
        call(*gpg, "--output", directory / "archive.gpg", "--export")
        call(*gpg, "--output", directory / "archive.key", "--export-secret-keys")


@contextmanager
def _gpg():
    with tempfile.TemporaryDirectory() as home:
        try:
            yield ("gpg", "--homedir", home, "--batch", "--pinentry-mode", "loopback", "--passphrase", "")
        finally:
            call("gpgconf", "--homedir", home, "--kill", "gpg-agent")
