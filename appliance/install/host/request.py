"""What the installer sent along in the archive that the steps run from."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

_DATA = "appliance/install/data/"


@dataclass(frozen=True)
class Request:
    release: str
    wheel_name: str
    wheel: bytes
    data: dict[str, bytes]
    pool_bytes: int | None
    extra_cas: list[str]
    proxy: str | None
    no_proxy: list[str]
    mirrors: dict[str, str]
    harden: bool
    listen: list[str]
    ports: dict[str, int]
    tls_files: list[str]


def read_request(archive: Path) -> Request:
    with zipfile.ZipFile(archive) as members:
        request = json.loads(members.read("request.json"))
        settings = request["settings"]
        tls = settings["tls"] or {}
        return Request(
            release=request["release"],
            wheel_name=request["wheel"],
            wheel=members.read(request["wheel"]),
            data={name[len(_DATA) :]: members.read(name) for name in members.namelist() if name.startswith(_DATA)},
            pool_bytes=settings["pool_bytes"],
            extra_cas=settings["extra_cas"],
            proxy=settings["network"]["proxy"],
            no_proxy=settings["network"]["no_proxy"],
            mirrors=settings["mirrors"],
            harden=settings["harden"],
            listen=request["door"]["listen"],
            ports=request["door"]["ports"],
            tls_files=sorted({tls[key] for key in ("certificate", "key", "secrets") if tls.get(key)}),
        )
