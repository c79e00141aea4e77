"""The variables and files that lead git, gh, model clients and everything else to the agent."""

import json
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from appliance.enrol import codex
from appliance.enrol.home import GOVERNED, Enrolment, Home, Running
from appliance.enrol.ports import LOOPBACK
from appliance.files import write_atomically
from appliance.git.names import parse_git_host
from appliance.git.workspace import gh_environment, gitconfig, quoted
from appliance.providers import clients
from appliance.text import inert
from appliance.wire.computer import Profile

_NOT_PROXIED = "localhost,127.0.0.1,::1,.localhost"
# Each of these would win over what is set here.
_OVERRIDING = ("GIT_CONFIG_NOSYSTEM", "GH_HOST", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY")


def _including(path: Path) -> str:
    return f"[include]\n\tpath = {quoted(str(path))}\n"


def write_settings(home: Home, running: Running, profile: Profile) -> None:
    """git takes this file for the system's, so whatever the member has set for themselves still wins."""
    hosts, name = list(map(parse_git_host, profile.git_hosts)), profile.full_name or profile.member.partition("@")[0]
    settings = gitconfig(inert(name), inert(profile.member), hosts, running.proxy_url("git"))
    for host in hosts:
        # The first saves a round trip. The second is against a rule of the member's that sends pushes over SSH.
        settings += f'[http "http://{host}/"]\n\tproxyAuthMethod = basic\n'
        settings += f'[url "http://{host}/"]\n\tpushInsteadOf = https://{host}/\n'
    write_atomically(home.gitconfig, os.fsencode(settings + _including(home.systems_gitconfig)))

    codex.write_settings(home)
    home.gh.mkdir(0o700, exist_ok=True)
    config, key = home.gh / "config.yml", b"http_unix_socket:"
    lines = config.read_bytes().splitlines() if config.exists() else [b'version: "1"']
    own = key + b" " + os.fsencode(json.dumps(running.gh_socket, ensure_ascii=False))
    write_atomically(config, b"\n".join([*(line for line in lines if not line.startswith(key)), own, b""]))


def keep_systems_git_settings(home: Home) -> None:
    """Git for Windows, for one, keeps its line endings and its credential helper there."""
    if os.environ.get("GIT_CONFIG_SYSTEM") == str(home.gitconfig):
        return
    origin = b""
    with suppress(OSError):
        asking = ["git", "config", "--system", "--show-origin", "--null", "--list"]
        listed = subprocess.run(asking, stdin=subprocess.DEVNULL, capture_output=True, cwd=home.folder, check=False)
        origin = listed.stdout.partition(b"\0")[0].removeprefix(b"file:")
    wanted = origin and "GIT_CONFIG_NOSYSTEM" not in os.environ
    content = os.fsencode(_including(Path(os.fsdecode(origin)))) if wanted else b""
    if not home.systems_gitconfig.exists() or home.systems_gitconfig.read_bytes() != content:
        # Another `run` may be writing the same.
        with suppress(FileNotFoundError):
            write_atomically(home.systems_gitconfig, content)


def _unremembered(running: Running, earlier: str) -> str:
    """git offers a proxy's password to the member's credential helper. Only this scope outranks their own file."""
    settings = (f"'credential.http://{LOOPBACK}:{running.ports[port]}.helper='" for port in ("git", "proxy"))
    return " ".join(filter(None, [earlier, *settings]))


def governed(
    outer: Mapping[str, str], home: Home, enrolment: Enrolment, running: Running, profile: Profile
) -> dict[str, str]:
    proxy = running.proxy_url("proxy")
    proxies = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": _NOT_PROXIED}
    return {
        **{name: value for name, value in outer.items() if name not in _OVERRIDING},
        **proxies,
        # On Windows the two spellings are one variable.
        **{name.lower(): value for name, value in proxies.items() if os.name != "nt"},
        "NODE_USE_ENV_PROXY": "1",
        "GIT_CONFIG_SYSTEM": str(home.gitconfig),
        "GIT_CONFIG_PARAMETERS": _unremembered(running, outer.get("GIT_CONFIG_PARAMETERS", "")),
        "GH_CONFIG_DIR": str(home.gh),
        **gh_environment(profile.gh_host and parse_git_host(profile.gh_host)),
        **clients.environment(clients.workspace_key(running.secret), f"http://{LOOPBACK}:{running.ports['model']}"),
        **codex.variables(home, outer),
        GOVERNED: enrolment.name,
    }
