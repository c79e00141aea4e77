"""Codex takes a provider only from the member's file or its arguments, so a script on PATH supplies those."""

import os
import shutil
from collections.abc import Mapping

from appliance.enrol.home import Home
from appliance.files import write_atomically
from appliance.providers.clients import PATIENCE_MS

_REAL_CODEX = "APPLIANCE_CODEX"
_CODEX_SETTINGS = (
    "model_provider=appliance",
    "model_providers.appliance.name=appliance",
    "model_providers.appliance.base_url={url}",
    "model_providers.appliance.env_key=OPENAI_API_KEY",
    f"model_providers.appliance.stream_idle_timeout_ms={PATIENCE_MS}",
    "web_search=disabled",
)


def write_settings(home: Home) -> None:
    options, programs = " ".join(f'-c "{each}"' for each in _CODEX_SETTINGS), home.folder / "bin"
    programs.mkdir(0o700, exist_ok=True)
    if os.name == "nt":
        name, script = "codex.cmd", f'@"%{_REAL_CODEX}%" {options.format(url="%OPENAI_BASE_URL%")} %*\r\n'
    else:
        name, script = "codex", f'#!/bin/sh\nexec "${_REAL_CODEX}" {options.format(url="$OPENAI_BASE_URL")} "$@"\n'
    write_atomically(programs / name, script.encode(), 0o700)


def variables(home: Home, outer: Mapping[str, str]) -> dict[str, str]:
    programs = str(home.folder / "bin")
    path = os.pathsep.join(each for each in outer.get("PATH", os.defpath).split(os.pathsep) if each != programs)
    codex = shutil.which("codex", path=path)
    return {_REAL_CODEX: codex, "PATH": programs + os.pathsep + path} if codex else {}
