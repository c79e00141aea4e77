"""Real packages that only some tests need, in layers that `Stock.arrange({"folders": ...})` lays over the lab's."""

import json
import tempfile
from pathlib import Path

from tests.lab import addresses, cache
from tests.lab.commands import call
from tests.lab.registries import pypi
from tests.lab.registries.stock import integrity, npm_path

PROJECT = ["express@4.21.2", "eslint@8.57.1", "jest@29.7.0"]
PROJECT_SIZE = 300


def clients(python, node=()):
    def build(directory):
        if node:
            _put_npm(directory, node)
        files = directory / addresses.PYPI_FILES / "packages"
        call("/usr/bin/python3", "-m", "pip", "download", "--only-binary", ":all:", "--dest", files, *python)
        pypi.write_index(directory)

    return cache.layer("package-clients", [python, node, Path(__file__).read_text()], build)


def project():
    """The first 300 packages that express, eslint and jest bring, and a `package-lock.json` of them."""

    def build(directory):
        with tempfile.TemporaryDirectory(dir=directory) as folder:
            call("npm", "install", "--package-lock-only", "--ignore-scripts", "--prefix", folder, *PROJECT)
            resolved = json.loads(Path(folder, "package-lock.json").read_text())["packages"]
        plain = {path: each for path, each in resolved.items() if path.count("node_modules/") == 1 and "os" not in each}
        wanted = [f"{path.partition('node_modules/')[2]}@{each['version']}" for path, each in plain.items()]
        manifests = _put_npm(directory, wanted[:PROJECT_SIZE])
        assert len(manifests) == PROJECT_SIZE
        top = {"name": "project", "dependencies": {each["name"]: each["version"] for each in manifests}}
        locked = {
            f"node_modules/{each['name']}": {
                "version": each["version"],
                "resolved": each["dist"]["tarball"],
                "integrity": each["dist"]["integrity"],
            }
            for each in manifests
        }
        (directory / "package.json").write_text(json.dumps(top))
        (directory / "package-lock.json").write_text(
            json.dumps({"lockfileVersion": 3, "packages": {"": top, **locked}})
        )

    return cache.layer("package-project", [PROJECT, PROJECT_SIZE, Path(__file__).read_text()], build)


def _put_npm(directory, wanted):
    site, manifests = directory / addresses.NPM, []
    with tempfile.TemporaryDirectory(dir=directory) as folder:
        for packed in json.loads(call("npm", "pack", "--json", "--ignore-scripts", *wanted, cwd=folder)):
            name, version = packed["name"], packed["version"]
            file = site / npm_path(name, version).lstrip("/")
            file.parent.mkdir(parents=True)
            Path(folder, packed["filename"].lstrip("@").replace("/", "-")).rename(file)
            own = json.loads(call("tar", "-xOf", file, "--wildcards", "--no-wildcards-match-slash", "*/package.json"))
            dist = {
                "tarball": f"https://{addresses.NPM}{npm_path(name, version)}",
                "integrity": integrity(file.read_bytes()),
            }
            manifests.append(own | {"dist": dist})
            document = {"name": name, "dist-tags": {"latest": version}, "versions": {version: manifests[-1]}}
            (site / name / "index.json").write_text(json.dumps(document))
    return manifests
