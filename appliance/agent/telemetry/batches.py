"""A batch's envelope: the classes of this computer, and an id that is replaced every 90 days."""

import os
import platform
import re
import sys
from datetime import date, datetime
from pathlib import Path
from uuid import uuid4

import msgspec

from appliance import __version__
from appliance.agent.telemetry import schema
from appliance.files import write_atomically

ID_DAYS = 90
_SYSTEMS: dict[str, schema.System] = {"linux": "linux", "darwin": "macos", "win32": "windows"}
_ARCHITECTURES: dict[str, schema.Architecture] = {
    "x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64",
}  # fmt: skip


class _Install(msgspec.Struct):
    id: schema.InstallId
    made: date
    version: schema.Version


def _numbers(version: str) -> list[int]:
    """What follows them, such as a local build's label, is not sent."""
    return [int(number) for number in re.findall("[0-9]+", version)[:3]]


def _install(folder: Path, today: date) -> tuple[_Install, list[schema.Event]]:
    """As it now stands, and what has happened to it since the last batch."""
    file, version = folder / "install.json", ".".join(map(str, _numbers(__version__)))
    install = _Install(str(uuid4()), today, version)
    events: list[schema.Event] = []
    try:
        known = msgspec.json.decode(file.read_bytes(), type=_Install)
    except (FileNotFoundError, ValueError):
        known, events = None, [schema.InstallOrUpgrade("install", None)]
    if known and 0 <= (today - known.made).days < ID_DAYS:
        install.id, install.made = known.id, known.made
    if known and known.version != version:
        newer = _numbers(version) > _numbers(known.version)
        events = [schema.InstallOrUpgrade("upgrade" if newer else "downgrade", known.version)]
    if install != known:
        write_atomically(file, msgspec.json.encode(install))
    return install, events


def encoded(folder: Path, surface: schema.Surface, events: list[schema.Event], moment: datetime) -> bytes:
    """One line."""
    install, earlier = _install(folder, moment.date())
    content = msgspec.json.encode(
        schema.Batch(
            schema_version=1,
            sent_at=f"{moment:%Y-%m-%dT%H}:00:00Z",
            install_id=install.id,
            app_version=install.version,
            surface=surface,
            os=_SYSTEMS.get(sys.platform, "other"),
            arch=_ARCHITECTURES.get(platform.machine().lower(), "other"),
            libc="none" if sys.platform != "linux" else "gnu" if platform.libc_ver()[0] == "glibc" else "other",
            tty=os.isatty(0) and os.isatty(1),
            events=earlier + events,
        )
    )
    # Making a struct checks nothing.
    schema.parse(content)
    return content + b"\n"
