"""Reads which mirrors the host's pip and npm use, and writes the same choice for the image.

Nothing is copied. Only the addresses are taken, and the image's files are written anew from them.
"""

import configparser
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from appliance.install.host.addresses import web_address, why_not_shareable
from appliance.install.host.files import text_or_empty

# Each list goes from the weakest file to the strongest.
_PIP_FILES = ("etc/xdg/pip/pip.conf", "etc/pip.conf", "root/.pip/pip.conf", "root/.config/pip/pip.conf")
_NPM_FILES = ("etc/npmrc", "usr/etc/npmrc", "usr/local/etc/npmrc", "root/.npmrc")
_PIP_OPTIONS = ("index-url", "extra-index-url", "find-links")
_NPM_REGISTRY = re.compile(r"""^\s*((?:@[\w.-]+:)?registry)\s*=\s*["']?(\S+?)["']?(?!\S)""", re.MULTILINE)


@dataclass
class Clients:
    """The addresses in each client's options, and a note for each that was left out."""

    pip: dict[str, list[str]] = field(default_factory=dict)
    npm: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def pip_conf(self) -> str:
        # pip passes over a plain-HTTP index unless its host is trusted by name.
        plain = [urlsplit(url).netloc for urls in self.pip.values() for url in urls if url.startswith("http:")]
        options = self.pip | {"trusted-host": list(dict.fromkeys(plain)), "break-system-packages": ["true"]}
        return "[global]\n" + "".join(f"{name} = {' '.join(words)}\n" for name, words in options.items() if words)

    def uv_toml(self) -> str:
        """uv reads none of pip's settings."""
        indexes = [(url, "false") for url in self.pip.get("extra-index-url", [])]
        indexes += [(url, "true") for url in self.pip.get("index-url", [])[:1]]
        return "".join(f"[[index]]\nurl = {json.dumps(url)}\ndefault = {default}\n" for url, default in indexes)

    def npmrc(self) -> str:
        return "".join(f"{name}={urls[0]}/\n" for name, urls in self.npm.items())


def host_clients(root: Path, environment: Mapping[str, str], mirrors: Mapping[str, str]) -> Clients:
    clients = Clients()
    if "pip" in mirrors:
        clients.pip = {"index-url": [mirrors["pip"]]}
    else:
        clients.pip = _shareable("pip", _pip_options(root, environment), clients.notes)
    if "npm" in mirrors:
        clients.npm = {"registry": [mirrors["npm"]]}
    else:
        clients.npm = _shareable("npm", npm_options(root, environment), clients.notes)
    return clients


def _pip_options(root: Path, environment: Mapping[str, str]) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    parser.optionxform = lambda optionstr: optionstr.lower().replace("_", "-")  # type: ignore[method-assign]
    named = [Path(environment["PIP_CONFIG_FILE"])] if environment.get("PIP_CONFIG_FILE") else []
    for file in [*(root / name for name in _PIP_FILES), *named]:
        try:
            parser.read_string(text_or_empty(file))
        except configparser.Error:
            # The parser's message quotes the line, which may hold a token.
            raise OSError(f"{file} is not a valid pip configuration: mend what `pip config list` reports") from None
    options = {}
    for name in _PIP_OPTIONS:
        in_files = parser.get("install", name, fallback=parser.get("global", name, fallback=""))
        options[name] = environment.get(f"PIP_{name.upper().replace('-', '_')}") or in_files
    return options


def npm_options(root: Path, environment: Mapping[str, str]) -> dict[str, str]:
    options = dict(entry for name in _NPM_FILES for entry in _NPM_REGISTRY.findall(text_or_empty(root / name)))
    stated = environment.get("npm_config_registry") or environment.get("NPM_CONFIG_REGISTRY")
    return options | ({"registry": stated} if stated else {})


def _shareable(client: str, options: Mapping[str, str], notes: list[str]) -> dict[str, list[str]]:
    kept: dict[str, list[str]] = {}
    for name, value in options.items():
        for url in value.split():
            address = web_address(url)
            if address is None and not url.lower().startswith("http"):
                continue
            reason = why_not_shareable(address) if address else "it is not a plain address"
            if address and not reason:
                kept.setdefault(name, []).append(address)
            else:
                notes.append(
                    f"This machine's {client} {name} is left out of the image, because {reason}. "
                    f"To give workspaces a mirror, set mirrors.{client} in the inventory."
                )
    return kept
