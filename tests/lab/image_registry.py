"""Debian's docker-registry, run in the outside world. It asks for a password."""

import subprocess
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from tests.lab import authority, cache
from tests.lab.commands import call

NAME, PORT = "images.allowed.test", 5443
ADDRESS = f"{NAME}:{PORT}"
USER, PASSWORD = "puller", "LABSECRET-registry"
_HASHED = "$2b$04$gHZg950GL3rPvyyipd9PlOapvlwFP5VSK4NJhkD9TViteoyJWILWi"
_SETTINGS = """
version: 0.1
log: {{level: info, accesslog: {{disabled: true}}}}
storage: {{filesystem: {{rootdirectory: {folder}}}}}
http: {{addr: ":{port}", secret: lab, tls: {{certificate: {folder}/tls.pem, key: {folder}/tls.pem}}}}
auth: {{htpasswd: {{realm: lab, path: {folder}/users}}}}
"""


def _build(directory):
    call("apt-get", "-o", "APT::Sandbox::User=root", "download", "docker-registry", cwd=directory)
    call("dpkg", "--extract", *directory.glob("*.deb"), directory)


def _store(folder, repository, blobs):
    """The last is the manifest, which gets the tag `latest`."""
    top = folder / "docker/registry/v2"
    for blob in blobs:
        digest = sha256(blob).hexdigest()
        places = [f"_manifests/revisions/sha256/{digest}", "_manifests/tags/latest/current", f"_layers/sha256/{digest}"]
        files = {top / "repositories" / repository / place / "link": f"sha256:{digest}".encode() for place in places}
        for path, content in (files | {top / f"blobs/sha256/{digest[:2]}/{digest}/data": blob}).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


@contextmanager
def serving(lab, folder, repositories):
    program = cache.layer("image-registry", ["docker-registry"], _build) / "usr/bin/docker-registry"
    for repository, blobs in repositories.items():
        _store(folder, repository, blobs)
    authority.issue(Path(lab.plan.authority), NAME, folder / "tls.pem")
    (folder / "users").write_text(f"{USER}:{_HASHED}\n")
    (folder / "settings.yml").write_text(_SETTINGS.format(folder=folder, port=PORT))
    command = lab.outside_command(program, "serve", folder / "settings.yml")
    with subprocess.Popen(command, env={"PATH": "/usr/bin"}, stderr=subprocess.PIPE) as registry:
        try:
            assert any(b"listening on" in line for line in registry.stderr)
            yield
        finally:
            registry.kill()
