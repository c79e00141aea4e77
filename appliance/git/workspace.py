"""The configuration by which a workspace's git finds the broker, while remotes keep their usual addresses."""

from collections.abc import Iterable

from appliance.addresses import BROKER_ADDRESS, GIT_PORT
from appliance.git.names import GITHUB, dialled

_NO_TOKEN = "the-git-broker-holds-the-token"
"""gh refuses to start without one."""


def gh_environment(host: str | None) -> dict[str, str]:
    tokens = {"GH_TOKEN": _NO_TOKEN, "GH_ENTERPRISE_TOKEN": _NO_TOKEN}
    return tokens | ({"GH_HOST": host} if host else {}) | {"GH_NO_UPDATE_NOTIFIER": "1"}


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _host_sections(host: str, proxy: str) -> list[str]:
    name, port = dialled(host)
    aliases = [f"https://{host}/", f"https://git@{host}/", f"git://{name}/", f"git@{name}:", f"ssh://git@{name}/"]
    aliases += [
        f"ssh://git@{name}:22/",
        f"git+ssh://git@{name}/",
        f"ssh://{name}/",
        f"{name}:",
        *([f"https://{name}:443/"] if port == 443 else []),
    ]
    if host == GITHUB:
        aliases += [f"https://www.{GITHUB}/", "https://GitHub.com/", f"ssh://git@ssh.{GITHUB}:443/"]
    # The host's name stays in the address, since gh finds its repository by it. Only the scheme changes.
    return [
        f'[url "http://{host}/"]',
        *(f"\tinsteadOf = {alias}" for alias in aliases),
        f'[http "http://{host}/"]',
        f"\tproxy = {proxy}",
        f'[lfs "http://{host}/"]',
        "\tlocksverify = false",
        # An upload is answered only once upstream has it.
        "\tactivitytimeout = 0",
    ]


def gitconfig(name: str, email: str, hosts: Iterable[str], proxy: str = f"http://{BROKER_ADDRESS}:{GIT_PORT}") -> str:
    lines = ["[user]", f"\tname = {quoted(name)}", f"\temail = {quoted(email)}"]
    return "\n".join([*lines, *(line for host in hosts for line in _host_sections(host, proxy)), ""])
