"""The agent's log on the user's own computer. It is kept as an export of one chain, so `audit verify` can check it."""

import os
from contextlib import closing
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from appliance import safekeeping
from appliance.agent.locks import try_lock
from appliance.agent.records import now
from appliance.audit.checkpoints import Signer, TreeHead
from appliance.audit.events.base import Event
from appliance.audit.merkle import Frontier, leaf_hash
from appliance.audit.proofs import SUFFIX
from appliance.files import write_atomically
from appliance.names import new_id
from appliance.text import inert_json

FILE = "audit.log"
PUBLIC_KEY_FILE = "audit.pub"
SIGNER = "appliance-agent"
ROLL_BYTES = 16 << 20


class _State(msgspec.Struct):
    chain: str
    length: int
    tree: Frontier


class Log:
    def __init__(self, home: Path) -> None:
        self._home, self._path = home, home / FILE
        self._state_file = home / f"{FILE}.frontier"
        self._signer: Signer | None = None

    def append(self, event: Event) -> str | None:
        """Returns what the user should be told about the log's state. Raises OSError or sqlite3.Error."""
        self._home.mkdir(0o700, parents=True, exist_ok=True)
        lock = try_lock(self._home / f"{FILE}.lock", 10)
        if not lock:
            raise TimeoutError("another process has kept it locked for 10 s")
        with closing(lock):
            self._signer = self._signer or self._load_signer()
            state, notice = self._resume()
            event.chain, event.source = state.chain, "agent"
            event.seq, event.prev = state.tree.size + 1, state.tree.last_leaf.hex()
            line = inert_json(msgspec.json.encode(event))
            with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(line + b"\n")
                file.flush()
                os.fsync(file.fileno())
            state.tree.extend([leaf_hash(line)])
            state.length += len(line) + 1
            note = self._signer.sign(state.chain, TreeHead(state.tree.size, state.tree.root()))
            write_atomically(self._home / (FILE + SUFFIX), note.encode())
            write_atomically(self._state_file, msgspec.json.encode(state))
        return notice

    def _load_signer(self) -> Signer:
        file = self._home / "keys" / "audit"
        if not (seed := safekeeping.fetch(file)):
            safekeeping.keep(file, seed := os.urandom(32))
            (self._home / PUBLIC_KEY_FILE).unlink(missing_ok=True)
        signer = Signer(SIGNER, Ed25519PrivateKey.from_private_bytes(seed))
        if not (self._home / PUBLIC_KEY_FILE).exists():
            write_atomically(self._home / PUBLIC_KEY_FILE, f"{signer.verifier}\n".encode())
        return signer

    def _resume(self) -> tuple[_State, str | None]:
        length = self._path.stat().st_size if self._path.exists() else 0
        try:
            state = msgspec.json.decode(self._state_file.read_bytes(), type=_State)
        except (FileNotFoundError, msgspec.DecodeError):
            state = _State(new_id("agent"), 0, Frontier())
        if length > state.length:
            self._take_unsigned(state)
        if length == state.length < ROLL_BYTES:
            return state, None
        # Nothing is ever deleted, and what was changed is never signed.
        aside = self._path.with_name(f"audit-{now():%Y%m%dT%H%M%S%f}.log")
        for suffix in ("", SUFFIX):
            if (old := self._home / (FILE + suffix)).exists():
                old.rename(f"{aside}{suffix}")
        self._state_file.unlink(missing_ok=True)
        notice = f"{self._path} was not as the agent left it; what there was of it is kept as {aside.name}"
        return _State(new_id("agent"), 0, Frontier()), None if length == state.length else notice

    def _take_unsigned(self, state: _State) -> None:
        """A crash can leave one whole line that the state does not count."""
        with self._path.open("rb") as file:
            file.seek(state.length)
            line = file.readline(ROLL_BYTES)
        link = f'"chain":"{state.chain}","seq":{state.tree.size + 1},"prev":"{state.tree.last_leaf.hex()}"'
        if line.endswith(b"\n") and link.encode() in line:
            state.tree.extend([leaf_hash(line[:-1])])
            state.length += len(line)
