"""The SSH host key. The attach daemon has each key exchange signed here, and never sees the private half."""

import threading
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from appliance.files import write_atomically


class HostKey:
    def __init__(self, keys: Path) -> None:
        self._file = keys / "ssh-host.key"
        self._making = threading.Lock()

    def _private(self) -> Ed25519PrivateKey:
        with self._making:
            if not self._file.exists():
                write_atomically(self._file, Ed25519PrivateKey.generate().private_bytes_raw())
        return Ed25519PrivateKey.from_private_bytes(self._file.read_bytes())

    def public(self) -> str:
        key = self._private().public_key()
        return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()

    def sign(self, exchange_hash: bytes) -> bytes:
        return self._private().sign(exchange_hash)
