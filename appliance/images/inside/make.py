"""Pulls, loads or builds an image with buildah, and leaves its files in one folder.

It reads its order as JSON, logs to stderr, and prints the image's configuration.
"""

import base64
import ctypes
import io
import json
import lzma
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zlib
from pathlib import Path
from typing import Any

WORK = Path("/home/dev/work")
SETTINGS = Path("/run/appliance-clients")
REGISTRIES = Path("/etc/containers/registries.conf.d")
RUNTIME = "/run/appliance"
CLIENT_FILES = {"/etc/pip.conf": "pip/pip.conf", "/etc/npmrc": "npmrc", "/etc/apt/apt.conf.d/50appliance": "apt.conf"}
OUR_STEP = re.compile(rb": ENV .* GIT_CONFIG_PARAMETERS=.*")
LIBC = ctypes.CDLL(None)
NEW_USERS_AND_MOUNTS, BIND = 0x10020000, 0x1000
BUILDAH = [
    *("buildah", f"--root={WORK}/storage", "--runroot=/run/lock/storage", "--storage-driver=overlay"),
    "--storage-opt=overlay.skip_mount_home=true",
]


def run(*command: str | Path) -> None:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        while child.stdout and (line := child.stdout.readline(1 << 16)):
            sys.stderr.buffer.write(OUR_STEP.sub(b": (the appliance's CA bundle, mirrors and git broker)", line))
            sys.stderr.buffer.flush()
    if child.returncode:
        sys.exit(child.returncode)


def ask(*arguments: str) -> str:
    done = subprocess.run([*BUILDAH, *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.strip()


def enter_namespaces() -> None:
    """A workspace's root cannot mount. Below it, with the same ids, it can, and has no say over the network."""
    ids = Path("/proc/self/uid_map").read_text().split()[2]
    script = f"read _; for map in uid gid; do echo 0 0 {ids} >/proc/$PPID/${{map}}_map; done"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE):
        if LIBC.unshare(NEW_USERS_AND_MOUNTS):
            sys.exit("error: the kernel refuses to make a user namespace; check user.max_user_namespaces")
    os.environ["_CONTAINERS_USERNS_CONFIGURED"] = "done"


def configure(login: list[str] | None, reference: str) -> None:
    (WORK / "tmp").mkdir(parents=True, exist_ok=True)
    os.environ.update(TMPDIR=f"{WORK}/tmp", BUILDAH_ISOLATION="chroot", BUILDAH_FORMAT="docker", HOME="/root")
    # Without the distribution's aliases, a short name means what it means to Docker.
    (REGISTRIES / "shortnames.conf").unlink(missing_ok=True)
    if login:
        (registry,) = tomllib.loads((REGISTRIES / "50-appliance.conf").read_text())["unqualified-search-registries"]
        named = re.match(r"([^/]*[.:][^/]*)/", reference)
        auths = {named[1] if named else registry: {"auth": base64.b64encode(":".join(login).encode()).decode()}}
        # In memory, since the volume becomes the image.
        os.environ["REGISTRY_AUTH_FILE"] = "/dev/shm/auth.json"
        Path("/dev/shm/auth.json").write_text(json.dumps({"auths": auths}))


def borrow(name: str, base: dict[str, Any]) -> None:
    """Show one of the organisation's images to buildah without copying it: it is mounted as an image's only layer."""
    container = ask("from", "scratch")
    Path(ask("mount", container), f".lent-{name}").touch()
    options = [f"--env={key}={value}" for key, value in base["env"].items()]
    options += [f"--label={key}={value}" for key, value in base["labels"].items() if value]
    ask("config", *options, f"--user={base['user']}", f"--workingdir={base['folder'] or '/'}", container)
    ask("commit", "--quiet", "--rm", container, f"localhost/{name}")
    (mark,) = WORK.glob(f"storage/overlay/*/diff/.lent-{name}")
    if LIBC.mount(base["root"].encode(), bytes(mark.parent), None, BIND, None):
        sys.exit(f"error: the image {name} cannot be mounted")


def step_variables() -> dict[str, str]:
    """What lets an unchanged Dockerfile find the CA bundle, the mirrors and the git broker."""
    for source, name in CLIENT_FILES.items():
        (SETTINGS / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, SETTINGS / name)
    return {name: value for name, value in os.environ.items() if value.startswith(f"{RUNTIME}/")} | {
        "XDG_CONFIG_DIRS": f"{SETTINGS}:/etc/xdg",
        "NPM_CONFIG_GLOBALCONFIG": f"{SETTINGS}/npmrc",
        "APT_CONFIG": f"{SETTINGS}/apt.conf",
        "GIT_CONFIG_PARAMETERS": f"'include.path={RUNTIME}/gitconfig'",
    }


def build(order: dict[str, Any], variables: dict[str, str]) -> str:
    # The text comes cut after each FROM. The variables are taken out of the image again at the end.
    step = " ".join(["\nENV", *(f'{name}="{value}"' for name, value in variables.items()), "\n"])
    (WORK / "Dockerfile").write_text(step.join(order["dockerfile"]))
    (WORK / "context").mkdir(exist_ok=True)
    run(
        *(*BUILDAH, "build", "--network=host", "--uts=host", f"--iidfile={WORK}/built", f"--file={WORK}/Dockerfile"),
        *(f"--volume={path}:{path}" for path in (RUNTIME, SETTINGS, "/.appliance")),
        *(f"--build-arg={name}={value}" for name, value in order["arguments"].items()),
        *([f"--target={order['target']}"] if order["target"] else []),
        WORK / "context",
    )
    return (WORK / "built").read_text().removeprefix("sha256:")


def transport(archive: Path) -> str:
    """A compressed one is unpacked first, since buildah misreads some."""
    try:
        with tarfile.open(archive) as opened:
            if opened.fileobj and not isinstance(opened.fileobj, io.BufferedReader):
                archive.unlink()
                opened.fileobj.seek(0)
                with archive.open("wb") as plain:
                    while piece := opened.fileobj.read(1 << 20):
                        plain.write(piece)
        with tarfile.open(archive) as opened:
            names = {member.name.removeprefix("./") for member in opened}
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError):
        sys.exit("error: the file is not a whole tar archive; make one with `docker save` or `podman save`")
    except OSError as error:
        sys.exit(f"error: the archive cannot be unpacked: {error}")
    if not names & {"manifest.json", "index.json"}:
        sys.exit("error: the archive holds no image; make one with `docker save` or `podman save`")
    return "docker-archive" if "manifest.json" in names else "oci-archive"


def main() -> None:
    order = json.load(sys.stdin)
    enter_namespaces()
    configure(order["login"], order["reference"])
    for name, base in order["bases"].items():
        borrow(name, base)
    variables = step_variables()
    if order["dockerfile"]:
        source = build(order, variables)
    else:
        archive = WORK / "upload"
        source = f"docker://{order['reference']}" if order["reference"] else f"{transport(archive)}:{archive}"
    container = ask("from", source)
    found = json.loads(ask("inspect", container))
    ours, theirs = json.loads(ask("info"))["host"]["arch"], found["OCIv1"]["architecture"]
    if ours != theirs:
        sys.exit(f"error: the image is for {theirs}, and this host is {ours}; make it with --platform linux/{ours}")
    print("Copying the image's files", file=sys.stderr, flush=True)
    (WORK / "upload").unlink(missing_ok=True)
    Path(order["root"]).mkdir()
    # A workspace has devices of its own, and none can be made here.
    if parts := [path for path in Path(ask("mount", container)).iterdir() if path.name != "dev"]:
        run("cp", "--archive", f"--target-directory={order['root']}", *parts)
    config = found["OCIv1"]["config"]
    env = dict(each.partition("=")[::2] for each in config.get("Env") or ())
    described = {
        "id": found["FromImageID"],
        "user": config.get("User", ""),
        "folder": config.get("WorkingDir", ""),
        "env": {name: value for name, value in env.items() if variables.get(name) != value},
        "labels": {key: value for key, value in (config.get("Labels") or {}).items() if key in order["labels"]},
    }
    json.dump(described, sys.stdout)


if __name__ == "__main__":
    main()
