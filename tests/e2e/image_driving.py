"""Making images and dev containers for the appliance to take."""

import base64
import gzip
import io
import json
import platform
import shlex
import tarfile
from functools import cache
from hashlib import sha256

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
_MEDIA = "application/vnd.oci.image"


def entry(name, content=b"", **fields):
    member = tarfile.TarInfo(name)
    member.size, member.mode = len(content), 0o755
    for key, value in fields.items():
        setattr(member, key, value)
    return member, content


def link(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def folder(name, **fields):
    return entry(name, type=tarfile.DIRTYPE, **fields)


def tar(entries):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for member, content in entries:
            archive.addfile(member, io.BytesIO(content))
    return output.getvalue()


def _pointer(kind, blob):
    return {"mediaType": f"{_MEDIA}.{kind}", "digest": f"sha256:{sha256(blob).hexdigest()}", "size": len(blob)}


def blobs(*layers, architecture=ARCHITECTURE, **config):
    """An image's layers, then its configuration, then its manifest."""
    plain = list(map(tar, layers))
    rootfs = {"type": "layers", "diff_ids": [_pointer("", each)["digest"] for each in plain]}
    history = [{"created_by": "a test"} for _ in plain]
    described = {"os": "linux", "architecture": architecture, "config": config, "rootfs": rootfs, "history": history}
    packed, encoded = [gzip.compress(each, 1) for each in plain], json.dumps(described).encode()
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_MEDIA}.manifest.v1+json",
        "config": _pointer("config.v1+json", encoded),
        "layers": [_pointer("layer.v1.tar+gzip", each) for each in packed],
    }
    return [*packed, encoded, json.dumps(manifest).encode()]


def oci_archive(parts):
    index = {"schemaVersion": 2, "manifests": [_pointer("manifest.v1+json", parts[-1])]}
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}', "index.json": json.dumps(index).encode()}
    files |= {f"blobs/sha256/{sha256(each).hexdigest()}": each for each in parts}
    return tar(entry(name, content) for name, content in files.items())


def docker_archive(parts):
    *layers, config, _ = parts
    files = {f"{n}/layer.tar": gzip.decompress(each) for n, each in enumerate(layers)}
    manifest = [{"Config": "config.json", "RepoTags": ["saved:latest"], "Layers": list(files)}]
    files |= {"config.json": config, "manifest.json": json.dumps(manifest).encode()}
    return tar(entry(name, content) for name, content in files.items())


@cache
def busybox(lab):
    """A layer like the public busybox image's: no bash, Python or C library."""
    program = base64.b64decode(lab.run("base64 /opt/appliance/tools/busybox").stdout)
    applets = set(lab.run("/opt/appliance/tools/busybox --list").stdout.split()) - {"busybox"}
    return [
        *(folder("bin"), entry("bin/busybox", program), *(link(f"bin/{name}", "busybox") for name in sorted(applets))),
        *(folder("etc"), folder("home"), folder("home/app", uid=1234, gid=1234), folder("tmp", mode=0o1777)),
        entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\n", mode=0o644),
        entry("etc/group", b"root:x:0:\napp:x:1234:\nstaff:x:50:app\n", mode=0o644),
        entry("home/app/.profile", b"export FROM_PROFILE=yes\n", uid=1234, gid=1234),
    ]


def sh(org, name, script, **options):
    return org.lab.run(f"appliance ws exec {name} --org {org.name} -- sh -ec {shlex.quote(script)}", **options).stdout


def commit(hub, repo, files):
    """Straight into upstream's `main`."""
    changes = "".join(
        f"M 100755 inline {name}\ndata {len(content.encode())}\n{content}\n" for name, content in files.items()
    )
    head = "commit refs/heads/main\ncommitter Lab <lab@lab.test> 0 +0000\ndata 0\nfrom refs/heads/main^0\n"
    hub.git(repo, "fast-import", "--quiet", input=head + changes)
