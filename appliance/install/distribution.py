"""The distribution that is running, whether a checkout or an installed wheel, packed again as a wheel.

A release is made from this and never fetched by name, so what is installed is what the operator ran.
"""

import base64
import hashlib
import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

_PACKAGE_ROOT = Path(__file__).resolve().parents[2]
_PACKED_DATA = Path(__file__).resolve().parent / "data"
_PACKAGES = ("appliance/", "daemons/")
_METADATA = ("METADATA", "WHEEL", "entry_points.txt")


def data_directory() -> Path:
    """Where roles/, units/, images/ and the pins are: inside the package, or at the top of a checkout."""
    return _PACKED_DATA if _PACKED_DATA.is_dir() else _PACKAGE_ROOT


@dataclass(frozen=True)
class Distribution:
    version: str
    files: dict[str, bytes]
    metadata: dict[str, bytes]

    @property
    def release(self) -> str:
        """The same for the same code, however it reached this machine."""
        return f"{self.version}-{hashlib.sha256(_record(self.files).encode()).hexdigest()[:12]}"

    @property
    def wheel_name(self) -> str:
        return f"appliance-{self.version}-py3-none-any.whl"

    def wheel(self) -> bytes:
        folder = f"appliance-{self.version}.dist-info"
        members = self.files | {f"{folder}/{name}": content for name, content in self.metadata.items()}
        return zipped(members | {f"{folder}/RECORD": f"{_record(members)}{folder}/RECORD,,\n".encode()})


def running_distribution() -> Distribution:
    members = _installed_members() if _PACKED_DATA.is_dir() else _built_members()
    folder = next(name for name in members if name.endswith(".dist-info/METADATA")).partition("/")[0]
    return Distribution(
        version=folder.removeprefix("appliance-").removesuffix(".dist-info"),
        files={name: content for name, content in members.items() if name.startswith(_PACKAGES)},
        metadata={name: members[f"{folder}/{name}"] for name in _METADATA},
    )


def zipped(members: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(members.items()):
            # With no date, so that the same files always give the same hash.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _installed_members() -> dict[str, bytes]:
    folders = [*(_PACKAGE_ROOT / name for name in _PACKAGES), *_PACKAGE_ROOT.glob("appliance-*.dist-info")]
    return {
        file.relative_to(_PACKAGE_ROOT).as_posix(): file.read_bytes()
        for folder in folders
        for file in folder.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }


def _built_members() -> dict[str, bytes]:
    from hatchling.builders.wheel import WheelBuilder

    with TemporaryDirectory() as folder:
        [built] = WheelBuilder(str(_PACKAGE_ROOT)).build(directory=folder, versions=["standard"])
        with zipfile.ZipFile(built) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist() if "__pycache__" not in name}


def _record(members: Mapping[str, bytes]) -> str:
    def line(name: str, content: bytes) -> str:
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        return f"{name},sha256={digest},{len(content)}\n"

    return "".join(line(name, content) for name, content in sorted(members.items()))
