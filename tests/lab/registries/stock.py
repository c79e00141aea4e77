"""Putting made-up packages, and faults, into the stand-ins for the registries."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile
from datetime import UTC, datetime, timedelta

from tests.lab.addresses import NPM, PYPI, PYPI_FILES
from tests.lab.outside.services.registries import EXTENSION_FILES, EXTENSIONS


def _days_ago(days):
    return f"{datetime.now(UTC) - timedelta(days):%Y-%m-%dT%H:%M:%S}Z"


def tarball(name, version, padding=b""):
    packed = io.BytesIO()
    files = {"package.json": json.dumps({"name": name, "version": version}).encode(), "padding": padding}
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def wheel(name, version):
    packed, info = io.BytesIO(), f"{name}-{version}.dist-info"
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(f"{name}.py", f"VERSION = {version!r}\n")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in [*archive.namelist(), f"{info}/RECORD"]))
    return packed.getvalue()


def npm_path(name, version):
    return f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"


def integrity(content):
    return "sha512-" + base64.b64encode(hashlib.sha512(content).digest()).decode()


class Stock:
    def __init__(self, arrange):
        self.arrange = arrange

    @classmethod
    def of(cls, lab):
        return cls(lambda order: lab.run(f"curl -sSf --data-binary @- https://{NPM}/-/lab", stdin=json.dumps(order)))

    def place(self, address, content=b"", **how):
        """`how` may give its `type`, a `login` that it needs, a `location` to redirect to, or a way to `cut` it."""
        self._place({address: (content, how)})

    def _place(self, things):
        encoded = {at: {"content": base64.b64encode(content).decode(), **how} for at, (content, how) in things.items()}
        self.arrange({"place": encoded})

    def npm(self, name, ages, padding=b"", **how):
        """`ages` has each version's, in days, with `latest` last. Returns each version's tarball."""
        files = {version: tarball(name, version, padding) for version in ages}
        versions = {
            version: {
                "name": name,
                "version": version,
                "dist": {"tarball": f"https://{NPM}{npm_path(name, version)}", "integrity": integrity(content)},
            }
            for version, content in files.items()
        }
        dates = {version: _days_ago(days) for version, days in ages.items()}
        document = {"name": name, "dist-tags": {"latest": list(ages)[-1]}, "versions": versions, "time": dates}
        page = {f"{NPM}/{name}": (json.dumps(document).encode(), {"type": "application/json", **how})}
        self._place(page | {NPM + npm_path(name, version): (content, how) for version, content in files.items()})
        return files

    def pypi(self, name, ages, **how):
        """Returns each version's address."""
        names = {version: f"{name}-{version}-py3-none-any.whl" for version in ages}
        files = {names[version]: wheel(name, version) for version in ages}
        links = "".join(
            f'<a href="https://{PYPI_FILES}/packages/{file}#sha256={hashlib.sha256(content).hexdigest()}">{file}</a>\n'
            for file, content in files.items()
        )
        dates = {names[version]: _days_ago(days) for version, days in ages.items()}
        page = {f"{PYPI}/simple/{name}/": (links.encode(), {"type": "text/html", "dates": dates, **how})}
        self._place(page | {f"{PYPI_FILES}/packages/{file}": (content, how) for file, content in files.items()})
        return {version: f"https://{PYPI_FILES}/packages/{file}" for version, file in names.items()}

    def extension(self, name):
        """`lab.NAME` 1.0.0, which every search then finds."""
        manifest = json.dumps({"publisher": "lab", "name": name, "version": "1.0.0", "engines": {"vscode": "^1.0.0"}})
        packed, kinds = io.BytesIO(), ["Code.Manifest", "Services.VSIXPackage"]
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr("extension/package.json", manifest)
        assets, stored = f"{EXTENSIONS}/vscode/asset/lab/{name}/1.0.0", f"{EXTENSION_FILES}/lab/{name}/1.0.0/lab.vsix"
        files = [{"assetType": f"Microsoft.VisualStudio.{kind}", "source": ""} for kind in kinds]
        engine = [{"key": "Microsoft.VisualStudio.Code.Engine", "value": "^1.0.0"}]
        uris = dict.fromkeys(("assetUri", "fallbackAssetUri"), f"https://{assets}")
        version = {"version": "1.0.0", "lastUpdated": _days_ago(9), "files": files, "properties": engine, **uris}
        publisher = dict.fromkeys(("publisherId", "publisherName", "displayName"), "lab")
        listed = dict.fromkeys(("extensionId", "extensionName", "displayName"), name)
        listed |= {"publisher": publisher, "versions": [version], "statistics": [], "flags": ""}
        found = json.dumps({"results": [{"extensions": [listed], "resultMetadata": []}]}).encode()
        self.place(f"{EXTENSIONS}/vscode/gallery/extensionquery", found, type="application/json")
        self.place(f"{assets}/{files[0]['assetType']}", manifest.encode())
        self.place(f"{assets}/{files[1]['assetType']}", location=f"https://{stored}")
        self.place(stored, packed.getvalue())
