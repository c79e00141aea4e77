"""Signing checkpoints and labels. The key and the checkpoints are root's, so the audit daemon can take back neither."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from secrets import token_hex

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from appliance.audit.checkpoints import VERIFIER_FILE, Signer, StoredCheckpoint, TreeHead, checkpoint_file
from appliance.audit.events import PLATFORM_CHAIN, AnyEvent
from appliance.audit.events.record import KeyRotated
from appliance.audit.room import allocate
from appliance.audit.segments import last_checkpoint
from appliance.audit.shelf import Shelf
from appliance.errors import Conflict, Unavailable
from appliance.files import sync_directory, write_atomically
from appliance.git import label
from appliance.names import OPERATOR, checked_id
from appliance.wire import audit
from appliance.wire.hostd import SignCheckpoint

RESERVE_BYTES = 1 << 20
"""Days of checkpoints, for when the disk is full."""


class StoredKey(msgspec.Struct):
    name: str
    seed: bytes
    earlier: list[str] = []
    """The public halves of the keys before it, newest first."""

    @property
    def signer(self) -> Signer:
        return Signer(self.name, Ed25519PrivateKey.from_private_bytes(self.seed))


def _new_seed() -> bytes:
    return Ed25519PrivateKey.generate().private_bytes_raw()


def record_rotation(before: str, after: str) -> None:
    """In every chain, so that each organisation's auditor sees it. A damaged one does not keep an old key in use."""
    shelf = Shelf()
    events: list[AnyEvent] = [
        KeyRotated(chain=chain, org=shelf.org_of(chain), actor=OPERATOR, before=before, after=after)
        for chain in sorted({PLATFORM_CHAIN, *shelf.names()})
    ]
    problems = audit.ask(audit.Append(events)) | audit.ask(audit.Checkpoint(), timeout=60)
    if PLATFORM_CHAIN in problems:
        raise Unavailable(f"refused, because it cannot be recorded: {problems[PLATFORM_CHAIN]}")


class Notary:
    def __init__(self, keys: Path, checkpoints: Path) -> None:
        self._key_file = keys / "audit.json"
        self._checkpoints = checkpoints
        self._lock = threading.Lock()
        self._rotating = threading.Lock()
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
            key = StoredKey(f"appliance-{token_hex(6)}", _new_seed())
            write_atomically(self._key_file, msgspec.json.encode(key))
        key = self._stored_key()
        public = "".join(f"{each}\n" for each in [key.signer.verifier, *key.earlier]).encode()
        # On a full disk, what is there already must do.
        if not published.exists() or published.read_bytes() != public:
            write_atomically(published, public, 0o644)
        return key.signer

    def _stored_key(self) -> StoredKey:
        return msgspec.json.decode(self._key_file.read_bytes(), type=StoredKey)

    def rotate(self, record: Callable[[str, str], None]) -> None:
        """The name stays, since it is part of each chain's origin. `record` has the old key sign the change."""
        with self._rotating:
            old = self.signer().verifier
            key = StoredKey(old.name, _new_seed(), [str(old), *self._stored_key().earlier])
            record(str(old), str(key.signer.verifier))
            with self._lock:
                self._signer = None
                write_atomically(self._key_file, msgspec.json.encode(key))
            self.signer()

    def label(self, statement: bytes) -> bytes:
        signer = self.signer()
        return label.envelope(statement, signer.verifier.label, signer.sign_bytes(label.to_be_signed(statement)))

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
                allocate(file.fileno(), os.fstat(file.fileno()).st_size, RESERVE_BYTES)
                file.write(line + b"\n")
                file.flush()
                os.fsync(file.fileno())
            sync_directory(self._checkpoints)


def _drop_unfinished_line(descriptor: int) -> None:
    start = max(0, os.fstat(descriptor).st_size - 4096)
    if not (end := os.pread(descriptor, 4096, start)).endswith(b"\n"):
        os.ftruncate(descriptor, start + end.rfind(b"\n") + 1)
