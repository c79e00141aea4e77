"""Whether the operator could still log in after `harden`, asked of sshd itself."""

import os
import pwd
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from appliance.install.host.commands import output_or_none, succeeds
from appliance.install.host.files import text_or_empty
from appliance.install.host.ports import listeners

SshdSettings = dict[str, list[str]]

_REFUSAL = "`harden` would lock you out:"
_ROOT_WITH_A_KEY = ("yes", "prohibit-password", "without-password")
_SSHD = re.compile(r"sshd: \S*sshd .*\[listener\]|\S*/sshd\0")
_DROP_INS = re.compile(r"^\s*Include\s+(/etc/ssh/)?sshd_config\.d/\*\.conf", re.IGNORECASE | re.MULTILINE)


def problems() -> Iterator[str]:
    if not shutil.which("sshd"):
        yield f"{_REFUSAL} it admits only OpenSSH, which is not here. Install openssh-server and a key."
        return
    user = operator()
    settings = _sshd_settings(user.pw_name)
    if settings is None:
        yield f"{_REFUSAL} sshd cannot read its configuration. Mend what `sshd -t` reports."
        return
    if not _DROP_INS.search(text_or_empty(Path("/etc/ssh/sshd_config"))):
        yield "`harden` needs /etc/ssh/sshd_config to start with `Include sshd_config.d/*.conf`: add that."
    for reason in reasons_a_key_would_fail(user, settings):
        yield f"{_REFUSAL} {reason}"


def reasons_a_key_would_fail(user: pwd.struct_passwd, settings: SshdSettings) -> Iterator[str]:
    if settings["pubkeyauthentication"] != ["yes"]:
        yield "sshd takes no keys. Set `PubkeyAuthentication yes`."
    if not any(set(methods.split(",")) <= {"any", "publickey"} for methods in settings["authenticationmethods"]):
        yield "sshd wants more than a key. Add `publickey` to AuthenticationMethods."
    if user.pw_uid == 0 and settings["permitrootlogin"][0] not in _ROOT_WITH_A_KEY:
        yield "sshd does not let root in. Run the installer with sudo, from the account that you log in to."
    files = [_expand(name, user) for name in settings["authorizedkeysfile"]]
    holding = [file for file in files if _holds_a_login_key(file)]
    if not holding:
        yield f"{user.pw_name} has no ssh key in {files[0]}. Add one with `ssh-copy-id`, and try it."
    elif settings["strictmodes"] == ["yes"] and not any(_is_guarded(file, user) for file in holding):
        yield f"sshd ignores {holding[0]}, as others can write to it or its folders. Use `chmod go-w`."


def ssh_ports() -> list[int]:
    """Where sshd is set to listen, and where systemd listens for it."""
    addresses = (_sshd_settings(operator().pw_name) or {}).get("listenaddress", [])
    if succeeds("systemctl", "is-active", "--quiet", "ssh.socket"):
        addresses += (output_or_none("systemctl", "show", "--value", "-p", "Listen", "ssh.socket") or "").split()
    ports = {int(found[1]) for address in addresses if (found := re.search(r":([0-9]+)$", address))}
    return sorted(ports | ports_sshd_holds())


def ports_sshd_holds() -> set[int]:
    """A running sshd may have been given its port on the command line, or before its file was edited."""
    return {each.port for each in listeners() if any(map(_SSHD.match, each.holders.values()))}


def operator() -> pwd.struct_passwd:
    """Whoever called sudo or, since `su -` forgets that, whoever logged in."""
    with suppress(KeyError):
        return pwd.getpwnam(os.environ["SUDO_USER"])
    with suppress(KeyError, ValueError):
        return pwd.getpwuid(int(text_or_empty(Path("/proc/self/loginuid"))))
    return pwd.getpwuid(0)


def _sshd_settings(user: str) -> SshdSettings | None:
    # sshd will not even test its configuration without this folder, which exists only while it runs.
    Path("/run/sshd").mkdir(exist_ok=True)
    client = os.environ.get("SSH_CONNECTION", "192.0.2.1").split(" ")[0]
    listed = output_or_none("sshd", "-T", "-C", f"user={user},host={client},addr={client}")
    if listed is None:
        return None
    settings: SshdSettings = {}
    for key, *values in filter(None, map(str.split, listed.splitlines())):
        settings.setdefault(key.lower(), []).extend(values)
    return settings


def _expand(name: str, user: pwd.struct_passwd) -> Path:
    tokens = {"%%": "%", "%h": user.pw_dir, "%u": user.pw_name, "%U": str(user.pw_uid)}
    return Path(user.pw_dir) / re.sub(r"%[%huU]", lambda token: tokens[token[0]], name)


def _holds_a_login_key(file: Path) -> bool:
    """A key with a forced command, as cloud images give root, opens no shell."""
    lines = [line for line in text_or_empty(file).splitlines() if not re.match(r'\s*#|.*command="', line)]
    has_key = any(re.search(r"(ssh|ecdsa|sk)-\S+\s+AAAA\S{40}", line) for line in lines)
    return has_key and succeeds("ssh-keygen", "-l", "-f", file)


def _is_guarded(file: Path, user: pwd.struct_passwd) -> bool:
    """sshd's StrictModes rule."""
    for path in (file.resolve(), *file.resolve().parents):
        status = path.stat()
        # Debian's sshd also accepts write access for a group that is the user's own.
        writable = 0o002 if status.st_gid == user.pw_gid and user.pw_gid == user.pw_uid else 0o022
        if status.st_uid not in (0, user.pw_uid) or status.st_mode & writable:
            return False
        if path == Path(user.pw_dir).resolve():
            break
    return True
