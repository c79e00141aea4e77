"""Signing checkpoints and labels. The key and the checkpoints are root's, so the audit daemon can take back neither."""

import os
import threading
from pathlib import Path
from secrets import token_hex

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from appliance.audit.checkpoints import VERIFIER_FILE, Signer, StoredCheckpoint, TreeHead, checkpoint_file
from appliance.audit.events import PLATFORM_CHAIN
from appliance.audit.segments import last_checkpoint
from appliance.errors import Conflict, Unavailable
from appliance.files import sync_directory, write_atomically
from appliance.git import label
from appliance.names import checked_id
from appliance.wire.hostd import SignCheckpoint


class StoredKey(msgspec.Struct):
    name: str
    seed: bytes


class Notary:
    def __init__(self, keys: Path, checkpoints: Path) -> None:
        self._key_file = keys / "audit.json"
        self._checkpoints = checkpoints
        self._lock = threading.Lock()
        self._signer: Signer | None = None

    def signer(self) -> Signer:
        with self._lock:
            self._signer = self._signer or self._load()
            return self._signer

    def _load(self) -> Signer:
        published = self._checkpoints / VERIFIER_FILE
        if not self._key_file.exists():
            if published.exists():
                raise Unavailable(f"the record's signing key {self._key_file} is missing; restore it")
            key = StoredKey(f"appliance-{token_hex(6)}", Ed25519PrivateKey.generate().private_bytes_raw())
            write_atomically(self._key_file, msgspec.json.encode(key))
        key = msgspec.json.decode(self._key_file.read_bytes(), type=StoredKey)
        signer = Signer(key.name, Ed25519PrivateKey.from_private_bytes(key.seed))
        write_atomically(published, f"{signer.verifier}\n".encode(), 0o644)
        return signer

    def label(self, statement: bytes) -> bytes:
        signer = self.signer()
        return label.envelope(
            statement, label.key_name(signer.verifier), signer.sign_bytes(label.to_be_signed(statement))
        )

    def sign(self, request: SignCheckpoint) -> None:
        chain = request.chain if request.chain == PLATFORM_CHAIN else checked_id(request.chain)
        head, signer = TreeHead(request.size, request.root), self.signer()
        with self._lock:
            last = last_checkpoint(self._checkpoints, chain)
            if last and last.claim == head:
                return
            if last and head.size <= last.claim.size:
                raise Conflict(f"{last.claim.size} lines of {chain} are already signed, and these do not extend them")
            line = msgspec.json.encode(StoredCheckpoint(signer.sign(chain, head), request.last_leaf))
            with checkpoint_file(self._checkpoints, chain).open("a+b") as file:
                os.fchmod(file.fileno(), 0o644)
                _drop_unfinished_line(file.fileno())
                file.write(line + b"\n")
                file.flush()
                os.fsync(file.fileno())
            sync_directory(self._checkpoints)


def _drop_unfinished_line(descriptor: int) -> None:
    start = max(0, os.fstat(descriptor).st_size - 4096)
    os.ftruncate(descriptor, start + os.pread(descriptor, 4096, start).rfind(b"\n") + 1)
