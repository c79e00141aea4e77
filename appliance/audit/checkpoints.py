"""Signed checkpoints: C2SP signed notes (Ed25519) whose text is a C2SP tlog checkpoint."""

from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from appliance.errors import Invalid

VERIFIER_FILE = "verifier.key"
_ED25519 = b"\x01"


class TreeHead(NamedTuple):
    size: int
    root: bytes


def claim_of(note: str) -> tuple[str, TreeHead]:
    """The chain and tree that a checkpoint names, whoever signed it. Raises ValueError."""
    origin, size, root = note.split("\n")[:3]
    return origin.rpartition("/")[2], TreeHead(int(size), b64decode(root, validate=True))


class StoredCheckpoint(msgspec.Struct, frozen=True):
    """One line of a chain's checkpoint file."""

    note: str
    last_leaf: bytes
    """Unsigned. It lets `verify` prove that a change lies in the last signed line and not before it."""

    @property
    def claim(self) -> TreeHead:
        return claim_of(self.note)[1]


@dataclass(frozen=True)
class Verifier:
    name: str
    public_key: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            name, key_id, encoded = text.strip().split("+", 2)
            verifier = cls(name, b64decode(encoded, validate=True).removeprefix(_ED25519))
            if len(verifier.public_key) == 32 and verifier.key_id.hex() == key_id:
                return verifier
        except ValueError:
            pass
        raise Invalid("that is not a verifier key; `appliance audit key` prints it, as NAME+ID+KEY")

    @property
    def key_id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.public_key).digest()[:4]

    @property
    def label(self) -> str:
        return f"{self.name}+{self.key_id.hex()}"

    def __str__(self) -> str:
        return f"{self.label}+{b64encode(_ED25519 + self.public_key).decode()}"

    def open_note(self, note: str) -> str:
        """Return the note's text if this key signed it. Other signers are ignored."""
        text, _, signatures = note.rpartition("\n\n")
        text += "\n"
        for line in signatures.splitlines():
            signer, _, encoded = line.rpartition(" ")
            try:
                signature = b64decode(encoded, validate=True)
                if signer == f"— {self.name}" and signature[:4] == self.key_id:
                    Ed25519PublicKey.from_public_bytes(self.public_key).verify(signature[4:], text.encode())
                    return text
            except (ValueError, InvalidSignature):
                break
        raise Invalid(f"it has no valid signature by {self.name}")


class Signed(NamedTuple):
    chain: str
    head: TreeHead
    key: Verifier


@dataclass(frozen=True)
class Keyring:
    """The keys that a host has had, newest first."""

    keys: list[Verifier]

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls([Verifier.parse(word) for word in text.split() or [""]])

    def open(self, note: str) -> Signed:
        for key in self.keys:
            with suppress(Invalid):
                key.open_note(note)
                break
        else:
            raise Invalid(
                f"it has no valid signature by {' or '.join(key.label for key in self.keys)}. "
                "If the key was rotated, give all that `appliance audit key` prints"
            )
        if not note.startswith(f"{key.name}/"):
            raise Invalid(f"it is not a checkpoint of {key.name}")
        return Signed(*claim_of(note), key)


class Signer:
    def __init__(self, name: str, key: Ed25519PrivateKey) -> None:
        self._key = key
        self.verifier = Verifier(name, key.public_key().public_bytes_raw())

    def sign_bytes(self, message: bytes) -> bytes:
        return self._key.sign(message)

    def sign(self, chain: str, head: TreeHead) -> str:
        name = self.verifier.name
        text = f"{name}/{chain}\n{head.size}\n{b64encode(head.root).decode()}\n"
        signature = self.verifier.key_id + self._key.sign(text.encode())
        return f"{text}\n— {name} {b64encode(signature).decode()}\n"


def checkpoint_file(directory: Path, chain: str) -> Path:
    return directory / f"{chain}.jsonl"
