"""How a CA is shown to the person who must confirm it: as browsers and openssl show it."""

from hashlib import sha256
from ssl import PEM_cert_to_DER_cert


def fingerprint_of(pem: str) -> str:
    return sha256(PEM_cert_to_DER_cert(pem)).digest().hex(":").upper()
