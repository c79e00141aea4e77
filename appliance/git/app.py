"""What the GitHub App needs, and the manifest that makes one."""

from collections.abc import Mapping
from typing import Any

from appliance.git.names import parse_account

NEEDED = {"contents": "write", "metadata": "read", "pull_requests": "write", "issues": "write"}
USEFUL = {"checks": "read", "statuses": "read", "actions": "read", "workflows": "write"}
"""Without the first three `gh` shows no checks, and without the last no workflow can be pushed."""
_LEVELS = {"read": 1, "write": 2, "admin": 3}


def lacking(held: Mapping[str, str], wanted: Mapping[str, str]) -> str:
    short = [name for name, level in wanted.items() if _LEVELS.get(held.get(name, ""), 0) < _LEVELS[level]]
    return ", ".join(f"{name}: {wanted[name]}" for name in short)


def manifest(name: str, home: str, redirect_url: str, public: bool) -> dict[str, Any]:
    """It has no webhook: GitHub never has to reach the appliance."""
    return {
        "name": name,
        "url": home,
        "redirect_url": redirect_url,
        "public": public,
        "default_permissions": NEEDED | USEFUL,
    }


def creation_url(host: str, owner: str | None, state: str) -> str:
    """Where a browser posts the manifest. With no owner, the App is that of whoever is signed in there."""
    settings = f"organizations/{parse_account(owner)[1]}/settings" if owner else "settings"
    return f"https://{host}/{settings}/apps/new?state={state}"
