"""Reading a certificate that comes from elsewhere, and the secrets that an ACME client needs to get one."""

import os
import re
import shlex
import ssl
import stat
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from appliance.errors import Invalid

LARGEST_FILE = 1 << 20
_PEM = serialization.Encoding.PEM
_VARIABLE = re.compile(r"(?:export\s+)?([A-Z][A-Z0-9_]*)\s*=\s*([^\0]*)")


@dataclass(frozen=True)
class Certificate:
    names: tuple[str, ...]
    """Those of the front door's that it covers."""
    begins: datetime
    ends: datetime
    pem: bytes = field(repr=False)
    """The private key, then its chain."""

    def share_left(self) -> float:
        """Of its life. Below zero once it has expired."""
        return (self.ends - datetime.now(UTC)) / (self.ends - self.begins)


def door_names(domain: str) -> list[str]:
    """The console's, and that of every editor and preview."""
    return [domain, f"*.{domain}"]


def show_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def _read(path: Path, *, secret: bool = False) -> bytes:
    try:
        # Not blocking, in case it is a pipe.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:  # noqa: PTH123
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_FILE:
                raise Invalid(f"{path} is not a plain file of at most 1 MiB: is it the right one?")
            if secret and (status.st_uid or status.st_mode & 0o077):
                raise Invalid(f"{path} is not root's alone: run `chown root {path}; chmod 600 {path}`")
            return file.read()
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None


def read_certificate(chain: Path, key: Path, domain: str) -> Certificate:
    """One that a browser would take for the console today. The two may be one file."""
    found = _parse(chain, _read(chain), key, _read(key), domain)
    if found.share_left() <= 0:
        raise Invalid(f"{chain} expired at {show_time(found.ends)}: renew it")
    if found.share_left() > 1:
        raise Invalid(f"{chain} is not valid until {show_time(found.begins)}: wait, or check this host's clock")
    return found


# The files are read every few seconds, and checking an RSA key is slow.
@lru_cache(4)
def _parse(chain_file: Path, chain_pem: bytes, key_file: Path, key_pem: bytes, domain: str) -> Certificate:
    try:
        key = serialization.load_pem_private_key(key_pem, None)
    except TypeError:
        raise Invalid(f"{key_file} has a passphrase: take it off with `openssl pkey`") from None
    except (ValueError, UnsupportedAlgorithm):
        raise Invalid(f"{key_file} holds no PEM private key: convert a binary one with `openssl pkey`") from None
    try:
        chain = list(dict.fromkeys(x509.load_pem_x509_certificates(chain_pem)))
        own = [each for each in chain if each.public_key() == key.public_key()]
        leaf = max(own, key=lambda each: each.not_valid_after_utc, default=None)
        listed = _listed_names(leaf) if leaf else []
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion, x509.DuplicateExtension):
        raise Invalid(f"{chain_file} holds no PEM certificate: convert a binary one with `openssl x509`") from None
    if leaf is None or leaf.not_valid_after_utc <= leaf.not_valid_before_utc:
        raise Invalid(f"{key_file} is not the key of a certificate in {chain_file}")
    if not {domain, f"*.{domain.partition('.')[2]}"} & set(listed):
        others = ", ".join(map(ascii, listed[:5])) or "no name"
        raise Invalid(f"{chain_file} is for {others}: get one that lists {' and '.join(door_names(domain))}")
    pem = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    pem += b"".join(each.public_bytes(_PEM) for each in [leaf, *(each for each in chain if each not in own)])
    try:
        load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), pem)
    except ssl.SSLError as error:
        raise Invalid(f"OpenSSL will not serve {chain_file} ({error.reason}): get a stronger one") from None
    names = tuple(name for name in door_names(domain) if name == domain or name in listed)
    return Certificate(names, leaf.not_valid_before_utc, leaf.not_valid_after_utc, pem)


def _listed_names(leaf: x509.Certificate) -> list[str]:
    lists = [each.value for each in leaf.extensions if isinstance(each.value, x509.SubjectAlternativeName)]
    return [name.lower() for names in lists for name in names.get_values_for_type(x509.DNSName)]


def load_into(context: ssl.SSLContext, pem: bytes) -> None:
    # OpenSSL reads keys from files alone, and this one is on no disk.
    with open(os.memfd_create("certificate"), "wb", buffering=0) as file:  # noqa: PTH123
        file.write(pem)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=b"")


def read_secrets(path: Path) -> dict[str, str]:
    """NAME=VALUE lines, quoted as in a shell if need be. No message repeats a line."""
    variables = {}
    for number, line in enumerate(_read(path, secret=True).decode("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            if not (found := _VARIABLE.fullmatch(line.strip())):
                raise ValueError
            name, value = found.groups()
            is_quoted = value.startswith(("'", '"'))
            [variables[name]] = shlex.split(value, comments=True) if is_quoted else [re.split(r"\s+#", value)[0]]
        except ValueError:
            raise Invalid(f"{path}:{number}: write each line as NAME=VALUE, with the name in capitals") from None
    return variables
