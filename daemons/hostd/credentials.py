"""The credential store: one root-owned file for each secret, in a folder for each organisation."""

import hmac
import threading
from pathlib import Path

from appliance.audit.events import PLATFORM_CHAIN, CredentialSet
from appliance.audit.events.record import CollectorSecretChanged
from appliance.errors import NotFound
from appliance.files import sync_directory, write_atomically
from appliance.names import OPERATOR, checked_id, parse_name
from appliance.wire import audit
from appliance.wire.hostd import SetCollectorSecret, SetCredential


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


class CredentialStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()

    def _path(self, org_id: str, name: str) -> Path:
        return self._folder / checked_id(org_id) / parse_name(name, "credential")

    def read(self, org_id: str, name: str) -> bytes | None:
        return _read(self._path(org_id, name))

    def _collectors_path(self, name: str) -> Path:
        """No organisation's id leads here, so no other daemon can read or set one."""
        return self._folder / "collectors" / parse_name(name, "collector")

    def read_for_collector(self, name: str) -> bytes | None:
        return _read(self._collectors_path(name))

    def set_for_collector(self, request: SetCollectorSecret) -> None:
        path, stored = self._collectors_path(request.name), request.value is not None
        with self._lock:
            if not (stored or path.exists()):
                raise NotFound(f"no secret is stored for {path.name}")
            audit.record(CollectorSecretChanged(chain=PLATFORM_CHAIN, actor=OPERATOR, name=path.name, stored=stored))
            if request.value is None:
                path.unlink()
                sync_directory(path.parent)
            else:
                self._write(path, request.value)

    def _write(self, path: Path, value: bytes) -> None:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        sync_directory(self._folder)
        write_atomically(path, value)

    def set(self, request: SetCredential) -> bool:
        """Return whether the value is new."""
        path = self._path(request.org.id, request.name)
        with self._lock:
            if hmac.compare_digest(self.read(request.org.id, request.name) or b"", request.value):
                return False
            audit.record(CredentialSet(chain=request.org.id, org=request.org.name, actor=request.actor, name=path.name))
            self._write(path, request.value)
        return True

    def updated(self, org_id: str) -> dict[str, float]:
        return {path.name: path.stat().st_mtime for path in sorted((self._folder / checked_id(org_id)).glob("[!.]*"))}

    def remove(self, org_id: str, name: str) -> None:
        path = self._path(org_id, name)
        if not path.exists():
            raise NotFound(f"there is no credential named {path.name}; see `appliance credential list`")
        path.unlink()
        sync_directory(path.parent)
