"""Certificates as an operator's own CA would issue them."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Issued(NamedTuple):
    private: object
    certificate: x509.Certificate

    @property
    def key(self):
        return self.private.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())

    @property
    def pem(self):
        return self.certificate.public_bytes(PEM)


def issue(*names, by=None, begins=-1, ends=90, key=None):
    """With no names, a CA. Times are in days from now."""
    key, now = key or ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    serial = x509.random_serial_number()
    subject = x509.Name.from_rfc4514_string(f"CN=test {serial}")
    draft = x509.CertificateBuilder(
        by.certificate.subject if by else subject,
        subject,
        key.public_key(),
        serial,
        (now + timedelta(begins)).replace(tzinfo=None),
        (now + timedelta(ends)).replace(tzinfo=None),
    ).add_extension(x509.BasicConstraints(ca=not names, path_length=None), critical=True)
    if names:
        draft = draft.add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), critical=False)
    return Issued(key, draft.sign(by.private if by else key, hashes.SHA256()))
