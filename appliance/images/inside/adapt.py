"""Makes an image's files fit for a workspace: a shell, a user with a home, and the way to the brokers.

It reads its order as JSON, logs to stderr, and prints the image's description. It can be run again on its own result.
"""

import json
import os
import shutil
import stat
import subprocess
import sys
from itertools import count
from pathlib import Path
from typing import Any

BUSYBOX = "/.appliance/busybox"
APPLETS = Path("/usr/local/lib/appliance/busybox")
USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NEEDED = "cat chmod cp dirname find ln ls mkdir mktemp mv readlink rm sh sleep stat sync"
NO_HOMES = "/.appliance /bin /dev /etc /lib /nonexistent /proc /run /sbin /sys /tmp /usr/bin /usr/sbin /var/empty"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# These are taken from the default image, where an image has none of its own.
SYSTEM_FILES = (
    "/etc/apt/apt.conf.d/50appliance",
    "/etc/claude-code/managed-settings.json",
    "/etc/codex/config.toml",
    "/etc/gemini-cli/system-defaults.json",
    "/etc/npmrc",
    "/etc/pip.conf",
    "/etc/profile.d/appliance.sh",
    "/etc/uv/uv.toml",
    "/usr/local/share/ca-certificates/appliance-packages.crt",
    CA_BUNDLE,
)
HOME_FILES = (".claude.json", ".config/gh/config.yml", ".yarnrc.yml")
GIT_INCLUDE = b"[include]\n\tpath = /run/appliance/gitconfig\n"


def note(text: str) -> None:
    print(f"Note: {text}", file=sys.stderr)


def content_of(path: Path) -> bytes | Path:
    return path.readlink() if path.is_symlink() else path.read_bytes()


def provide(path: Path, content: bytes | Path, mode: int = 0o644) -> None:
    if not os.path.lexists(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        else:
            path.write_bytes(content)
            path.chmod(mode)


def make_mount_points(points: list[str]) -> None:
    for path in map(Path, points):
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
        if path.parent.name == "etc":
            provide(path, b"")
        else:
            path.mkdir(exist_ok=True)
    if not os.path.lexists("/tmp"):
        Path("/tmp").mkdir()
        Path("/tmp").chmod(0o1777)
    Path("/").chmod(0o755)


def table(name: str) -> list[list[str]]:
    path = Path("/etc", name)
    lines = path.read_text(errors="surrogateescape").splitlines() if path.is_file() else []
    return [line.split(":") for line in lines]


def save(name: str, rows: list[list[str]]) -> None:
    Path("/etc", name).write_text("".join(f"{':'.join(row)}\n" for row in rows), errors="surrogateescape")


def find(rows: list[list[str]], wanted: str) -> list[str] | None:
    whole = (row for row in rows if len(row) > 3 and row[2].isdecimal())
    return next((row for row in whole if row[2 if wanted.isdecimal() else 0] == wanted), None)


def add_user(users: list[list[str]], groups: list[list[str]], wanted: str) -> list[str]:
    if wanted in ("root", "0"):
        name, uid = "root", "0"
    elif wanted.isdecimal():
        name, uid = f"user{wanted}", wanted
    else:
        name, uid = wanted, next(n for n in map(str, count(1000)) if not find(users, n) and not find(groups, n))
        note(f"the image has no user {name}, so one is added")
    users.append([name, "x", uid, uid, "", "", ""])
    if not find(groups, uid):
        groups.append([name, "x", uid, ""])
    return users[-1]


def home_for(name: str, *candidates: str) -> str:
    for candidate in candidates:
        path = Path(candidate).resolve()
        shared = str(path) in ("/", "/home", "/opt", "/usr", "/var") or any(map(path.is_relative_to, NO_HOMES.split()))
        if candidate.startswith("/") and not shared and not path.is_file():
            return str(path)
    return str(Path("/root" if name == "root" else f"/home/{name}").resolve())


def shell_for(stated: str) -> str:
    real = (each for each in (stated, "/bin/bash") if not each.endswith(("nologin", "false", "sync")))
    return next((each for each in real if each.startswith("/") and shutil.which(each)), "/bin/sh")


def settle_user(stated: str, env: dict[str, str], may_be_root: bool) -> dict[str, Any]:
    wanted, _, wanted_group = (stated or "root").partition(":")
    users, groups = table("passwd"), table("group")
    user = find(users, wanted) or add_user(users, groups, wanted)
    if user[2] == "0" and not may_be_root:
        note("the image's user is root, which your profile does not allow, so you will be `dev`")
        return settle_user("dev", {}, True)
    group = find(groups, wanted_group)
    if wanted_group and not (group or wanted_group.isdecimal()):
        sys.exit(f"error: the image has no group {wanted_group}")
    user += [""] * (7 - len(user))
    user[5:7] = home_for(user[0], env.get("HOME", ""), user[5]), shell_for(user[6])
    save("passwd", users)
    save("group", groups)
    return {
        "user": user[0],
        "uid": int(user[2]),
        "gid": int(group[2] if group else wanted_group or user[3]),
        "groups": [int(row[2]) for row in groups if len(row) > 3 and user[0] in row[3].split(",")],
        "home": user[5],
        "shell": user[6],
    }


def hand_over(home: Path, uid: int, gid: int) -> None:
    """Each workspace copies it as that user."""
    for path in [home, *(Path(top, name) for top, folders, files in os.walk(home) for name in folders + files)]:
        mode = path.lstat().st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
            path.unlink()
            continue
        os.chown(path, uid, gid, follow_symlinks=False)
        if not stat.S_ISLNK(mode):
            path.chmod(mode & 0o777 | (0o700 if stat.S_ISDIR(mode) else 0o400))


def search_path(stated: str, applets: list[str]) -> str:
    folders = stated.split(":")
    if not all(shutil.which(program, path=stated) for program in NEEDED.split()):
        note("the image lacks a shell or basic commands, so busybox stands in for them")
        provide(Path("/bin/sh"), Path(BUSYBOX))
        provide(Path("/usr/bin/env"), Path(BUSYBOX))
        for applet in applets:
            provide(APPLETS / applet, Path(BUSYBOX))
        folders.append(str(APPLETS))
    if not shutil.which("git", path=stated):
        note("the image has no git. A repository is cloned for you, but to commit and push, add git to the image")
    if not any(Path("/").glob("lib*/ld-linux*")):
        note("the image has no glibc, so VS Code will not start in it. The terminal, ssh and `ws cp` will")
    return ":".join(dict.fromkeys([*folders, "/.appliance/bin"]))


def link_workspaces(home: Path, clone: str) -> None:
    """Dev containers' scripts expect the repository in /workspaces, mounted over whatever the image has there."""
    usual = Path("/workspaces")
    if usual.is_symlink():
        usual.unlink()
    elif not usual.is_dir() or home.is_relative_to(usual):
        pass
    elif all(path.is_dir() and not path.is_symlink() for path in usual.rglob("*")):
        shutil.rmtree(usual)
    elif clone:
        usual, home = usual / clone, home / clone
        if usual.is_dir() and not usual.is_symlink():
            shutil.rmtree(usual)
        usual.unlink(missing_ok=True)
    else:
        note("the image has files in /workspaces, so a repository will be in the home folder only")
    provide(usual, home)


def adapt(order: dict[str, Any]) -> dict[str, Any]:
    system = {Path(name): content_of(Path(name)) for name in SYSTEM_FILES}
    in_home = {name: content_of(Path("/home/dev", name)) for name in HOME_FILES}
    in_home[".npmrc"] = Path("/root/.npmrc").read_bytes()
    kept_by_sudo = [line for line in Path("/etc/sudoers.d/dev").read_text().splitlines(True) if "env_keep" in line]
    applets = subprocess.check_output([BUSYBOX, "--list"], text=True).split()
    # From here on, the image's links lead where they will in a workspace.
    os.chroot(order["root"])
    os.chdir("/")
    make_mount_points(order["mount_points"])
    env = {"LANG": "C.UTF-8"} | order["env"]
    env["PATH"] = search_path(env.get("PATH") or USUAL_PATH, applets)
    if system[Path("/etc/npmrc")]:
        env.setdefault("NPM_CONFIG_GLOBALCONFIG", "/etc/npmrc")
    # The image's own lacks the CA that package registries are served under.
    Path(CA_BUNDLE).unlink(missing_ok=True)
    for path, content in system.items():
        if path.parts[2] != "apt" or path.parent.is_dir():
            provide(path, content)
    if Path("/etc/sudoers.d").is_dir():
        provide(Path("/etc/sudoers.d/appliance"), "".join(kept_by_sudo).encode(), 0o440)
    gitconfig = Path("/etc/gitconfig")
    own = gitconfig.read_bytes() if gitconfig.is_file() else b""
    gitconfig.write_bytes(own if GIT_INCLUDE in own else GIT_INCLUDE + own)
    user = settle_user(order["user"], env if order["own_user"] else {}, order["may_be_root"])
    env.pop("HOME", None)
    for name, content in in_home.items():
        provide(Path(user["home"], name), content)
    hand_over(Path(user["home"]), user["uid"], user["gid"])
    link_workspaces(Path(user["home"]), order["clone"])
    return user | {"env": env}


if __name__ == "__main__":
    os.umask(0o022)
    try:
        json.dump(adapt(json.load(sys.stdin)), sys.stdout)
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"error: the image's files cannot be made fit for a workspace: {error}")
