"""`appliance ssh-config`: teaching ssh, and so every tool that runs it, the way to the workspaces."""

import codecs
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import click

from appliance.cli.client import call, in_org, signed_in
from appliance.errors import Invalid, Unavailable

FOLDER = "appliance"
INCLUDE = f"Include {FOLDER}/config".encode()
"""ssh reads it from ~/.ssh. Some builds for Windows cannot include a path that has a drive."""
_INCLUDED = re.compile(rb"""(?im)^[ \t]*include[ \t=]+"?(?:~/\.ssh/)?appliance/config"?[ \t]*(?:\r?\n|\Z)""")
_FIRST_BLOCK = re.compile(rb"(?im)^[ \t]*(?:host|match)[ \t=]")
_HOST_KEY = re.compile(r"ssh-ed25519 [A-Za-z0-9+/=]+")
_ALIAS = re.compile(r"[a-z0-9.-]+")


def with_include(config: bytes) -> bytes:
    """It goes first: below a `Host` line it would hold only for that host, and the first value of an option wins."""
    mark = codecs.BOM_UTF8 if config.startswith(codecs.BOM_UTF8) else b""
    rest = config.removeprefix(mark)
    block = _FIRST_BLOCK.search(rest)
    if _INCLUDED.search(rest[: block.start()] if block else rest):
        return config
    return mark + INCLUDE + (b"\r\n" if b"\r\n" in rest else b"\n") + rest


def without_include(config: bytes) -> bytes:
    mark = codecs.BOM_UTF8 if config.startswith(codecs.BOM_UTF8) else b""
    return mark + _INCLUDED.sub(b"", config.removeprefix(mark))


def proxy_command(program: str, windows: bool) -> str:
    """On Windows ssh starts it directly, and elsewhere through the user's shell."""
    if not program.isprintable():
        raise Invalid(f"ssh cannot be told to run {program!r}; install appliance in a folder with a plainer name")
    program = program.replace("%", "%%")
    if windows:
        return f'"{program}" tunnel %h'
    plain = not re.search(r'["$`\\!]', program)
    return (f'"{program}"' if plain else shlex.quote(program)) + " tunnel '%h'"


def _program() -> str:
    """Links are kept, since they outlast an upgrade."""
    path = Path(sys.argv[0]).absolute()
    found = path.with_suffix(".exe") if sys.platform == "win32" else path
    if not (found.is_file() and os.access(found, os.X_OK)):
        raise Invalid("ssh needs the `appliance` program's path; install it, and run `appliance ssh-config` by name")
    return str(found)


def aliases(workspaces: list[dict[str, Any]]) -> list[str]:
    uses = Counter(each["name"] for each in workspaces)
    names = (each["name"] if uses[each["name"]] == 1 else f"{each['name']}.{each['org']}" for each in workspaces)
    return sorted(f"{name}.appliance" for name in names if _ALIAS.fullmatch(name))


def settings(command: str, known_hosts: Path, hosts: list[str]) -> str:
    pinned = re.sub(r'(["\\])', r"\\\1", known_hosts.as_posix()).replace("%", "%%")
    listed = "".join(f"Host {host}\n" for host in hosts)
    return f"""# Written by `appliance ssh-config`, which replaces it. Put your own settings in ~/.ssh/config.
Host *.appliance
    ProxyCommand {command}
    HostKeyAlias appliance
    UserKnownHostsFile "{pinned}"
    StrictHostKeyChecking yes
    UpdateHostKeys no
    CheckHostIP no
    ForwardAgent no
    ForwardX11 no

# For IDEs' lists of hosts. Later workspaces work without being named here.
{listed}"""


def _read(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise Invalid(f"{path} is not a file; move it away first")
    content = path.read_bytes() if path.exists() else b""
    if b"\0" in content:
        raise Invalid(f"{path} is not UTF-8 text, which ssh needs; save it as UTF-8")
    return content


def _write(path: Path, content: bytes) -> None:
    """A link, as into a folder of dotfiles, stays a link, and the file keeps its permissions."""
    path = path.resolve()
    if path.exists() and path.read_bytes() == content:
        return
    if path.exists() and sys.platform == "win32":
        # A new file would lose the access list, which ssh checks and people often have to set by hand.
        with path.open("r+b") as file:
            file.write(content)
            file.truncate()
        return
    with NamedTemporaryFile(dir=path.parent, prefix=".appliance-", delete=False) as draft:
        try:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
            draft.close()
            if path.exists():
                shutil.copymode(path, draft.name)
            Path(draft.name).replace(path)
        finally:
            Path(draft.name).unlink(missing_ok=True)


def _set_up(ssh: Path) -> None:
    origin, own = signed_in().origin, ssh / FOLDER
    config, command = _read(ssh / "config"), proxy_command(_program(), sys.platform == "win32")
    key, hosts = call("GET", "ssh-host-key")["key"], aliases(call("GET", in_org(None, "workspaces")))
    if not _HOST_KEY.fullmatch(key):
        raise Unavailable(f"{origin} did not give a host key")
    for folder in (ssh, own):
        # On Windows, 0o700 grants rights to OWNER RIGHTS, and ssh refuses every file that inherits them.
        folder.mkdir(0o777 if sys.platform == "win32" else 0o700, exist_ok=True)
    _write(own / "known_hosts", f"appliance {key}\n".encode())
    _write(own / "config", os.fsencode(settings(command, own / "known_hosts", hosts)))
    try:
        _write(ssh / "config", with_include(config))
    except OSError as error:
        raise Unavailable(
            f"cannot change {ssh / 'config'} ({error.strerror}); make `{INCLUDE.decode()}` its first line yourself"
        ) from None
    click.echo(f"ssh now reaches the workspaces of {origin}. Try: ssh {hosts[0] if hosts else 'NAME.appliance'}")


def _take_out(ssh: Path) -> None:
    if config := _read(ssh / "config"):
        _write(ssh / "config", without_include(config))
    for name in ("config", "known_hosts"):
        (ssh / FOLDER / name).unlink(missing_ok=True)
    click.echo("ssh no longer knows the workspaces.")


@click.command("ssh-config")
@click.option("--remove", is_flag=True, help="Take out what this command added.")
def ssh_config(remove: bool) -> None:
    """Make `ssh NAME.appliance` reach any workspace, for scp, rsync and desktop IDEs too.

    It pins the appliance's host key, and adds one line to ~/.ssh/config.
    """
    ssh = Path.home() / ".ssh"
    try:
        (_take_out if remove else _set_up)(ssh)
    except OSError as error:
        raise Unavailable(f"cannot use {error.filename or ssh}: {error.strerror}") from None
