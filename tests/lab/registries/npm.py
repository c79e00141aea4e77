"""An npm registry with one plain and one scoped package."""

import json
import tarfile
from pathlib import Path

from tests.lab import addresses, cache
from tests.lab.commands import call

PACKAGES = ["is-number", "@types/ms"]


def layer():
    return cache.layer("npm", Path(__file__).read_text(), _build)


def _build(directory):
    for packed in json.loads(call("npm", "pack", "--json", "--ignore-scripts", *PACKAGES, cwd=directory)):
        name, version = packed["name"], packed["version"]
        location = f"{name}/-/{Path(name).name}-{version}.tgz"
        tarball = directory / addresses.NPM / location
        tarball.parent.mkdir(parents=True)
        (directory / packed["filename"]).rename(tarball)
        dist = {
            "tarball": f"https://{addresses.NPM}/{location}",
            "shasum": packed["shasum"],
            "integrity": packed["integrity"],
        }
        versions = {version: {**_manifest(tarball), "dist": dist}}
        document = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        (directory / addresses.NPM / name / "index.json").write_text(json.dumps(document))


def _manifest(tarball):
    with tarfile.open(tarball) as archive:
        member = next(member for member in archive if Path(member.name).parts[1:] == ("package.json",))
        return json.load(archive.extractfile(member))
