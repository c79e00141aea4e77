"""The local CA. Its key never leaves root, and it can vouch for no name outside the appliance's domain."""

import threading
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network
from pathlib import Path
from secrets import token_hex

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from appliance.files import write_atomically

CA_LIFE = timedelta(days=3650)
LEAF_LIFE = timedelta(days=90)
RENEW_AFTER = timedelta(days=30)
EVERY_NETWORK = (ip_network("0.0.0.0/0"), ip_network("::/0"))
_CLOCK_SKEW = timedelta(days=1)
_USAGES = (
    "digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement",
    "key_cert_sign", "crl_sign", "encipher_only", "decipher_only",
)  # fmt: skip


def _draft(name: str, key: ec.EllipticCurvePrivateKey, life: timedelta, *usages: str) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(
            subject_name=_named(name),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - _CLOCK_SKEW,
            not_valid_after=now + life,
        )
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.KeyUsage(**{usage: usage in usages for usage in _USAGES}), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _pem(key: ec.EllipticCurvePrivateKey, *certificates: x509.Certificate) -> bytes:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + b"".join(certificate.public_bytes(pem) for certificate in certificates)


def load_ca(stored: bytes) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    key = serialization.load_pem_private_key(stored, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key, x509.load_pem_x509_certificate(stored)


def make_ca(name: str, constraints: x509.NameConstraints, key: ec.EllipticCurvePrivateKey | None = None) -> bytes:
    """Its key, and then its certificate."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    draft = (
        _draft(name, key, CA_LIFE, "key_cert_sign", "crl_sign")
        .issuer_name(_named(name))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(constraints, critical=True)
    )
    return _pem(key, draft.sign(key, hashes.SHA256()))


def issue(stored_ca: bytes, title: str, names: list[x509.GeneralName], with_ca: bool = True) -> bytes:
    """A new key, and then its chain."""
    (ca_key, ca), key = load_ca(stored_ca), ec.generate_private_key(ec.SECP256R1())
    draft = (
        _draft(title, key, LEAF_LIFE, "digital_signature")
        .issuer_name(ca.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
    )
    return _pem(key, draft.sign(ca_key, hashes.SHA256()), *[ca] * with_ca)


def certificate_of(stored_ca: bytes) -> str:
    return x509.load_pem_x509_certificate(stored_ca).public_bytes(serialization.Encoding.PEM).decode()


class Authority:
    def __init__(self, keys: Path, domain: str) -> None:
        self._file = keys / f"ca-{domain}.pem"
        self._domain = domain
        self._lock = threading.RLock()
        self._leaf: tuple[datetime, bytes] | None = None

    def _stored(self) -> bytes:
        with self._lock:
            if not self._file.exists():
                every_address = [x509.IPAddress(network) for network in EVERY_NETWORK]
                constraints = x509.NameConstraints([x509.DNSName(self._domain)], every_address)
                write_atomically(self._file, make_ca(f"appliance {token_hex(4)} for {self._domain}"[:64], constraints))
        return self._file.read_bytes()

    def certificate(self) -> str:
        return certificate_of(self._stored())

    def leaf(self) -> bytes:
        """A key and its chain, for the domain and the names directly below it. It is kept in memory alone."""
        with self._lock:
            now = datetime.now(UTC)
            if self._leaf is None or not self._leaf[0] - _CLOCK_SKEW / 2 < now < self._leaf[0] + RENEW_AFTER:
                names: list[x509.GeneralName] = [x509.DNSName(self._domain), x509.DNSName(f"*.{self._domain}")]
                self._leaf = now, issue(self._stored(), "appliance front door", names)
            return self._leaf[1]
