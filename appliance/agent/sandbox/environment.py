"""The variables that a command gets."""

import os
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase

_USUAL = """
    PATH HOME USER LOGNAME SHELL LANG LANGUAGE LC_* TZ TMPDIR XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME
    VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYTHONPATH NVM_DIR NODE_PATH JAVA_HOME GOPATH GOROOT CARGO_HOME RUSTUP_HOME
    DOTNET_ROOT DEVELOPER_DIR SDKROOT LD_LIBRARY_PATH PKG_CONFIG_PATH GIT_AUTHOR_* GIT_COMMITTER_*
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS APPLIANCE_TELEMETRY
    SYSTEMROOT SYSTEMDRIVE COMSPEC PATHEXT TEMP TMP USERPROFILE APPDATA LOCALAPPDATA PROGRAMFILES
"""
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_SHORTEST_SECRET = 8

UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
# These tools stop if they cannot write their cache. The user's own stays shut, since what is in it is run later.
_CACHES = {
    "UV_CACHE_DIR": ".cache/uv",
    "npm_config_cache": ".npm",
    "GOCACHE": ".cache/go-build",
    "CCACHE_DIR": ".cache/ccache",
}


def for_confinement(scratch: str, may_write: Callable[[str], bool]) -> dict[str, str]:
    """What keeps common tools working in a sandbox, unless the user has set it."""
    caches = {name: f"{scratch}/{path}" for name, path in _CACHES.items() if not may_write(f"~/{path}")}
    # As root, tar fails if it cannot give files away, and no confined command can.
    return caches | {"TAR_OPTIONS": "--no-same-owner"}


def inherited(extra: Iterable[str], *, usual: bool = True) -> dict[str, str]:
    patterns = [*(_USUAL.split() if usual else ()), *extra]
    names = set(patterns)
    wild = [pattern for pattern in patterns if "*" in pattern]
    return {
        name: value
        for name, value in os.environ.items()
        if name in names
        or any(fnmatchcase(name, pattern) for pattern in wild)
        or (usual and name.lower() in _PROXIES and "@" not in value)
    }


def without_secrets(variables: Mapping[str, str], secrets: Iterable[str]) -> dict[str, str]:
    """A local server's stand-in key, such as `x`, must not take PATH with it, so a short one counts only whole."""
    keys = [secret for secret in secrets if secret]
    return {
        name: value
        for name, value in variables.items()
        if not any(key in value if len(key) >= _SHORTEST_SECRET else key == value for key in keys)
    }
