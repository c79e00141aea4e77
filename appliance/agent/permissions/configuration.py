"""Layer 1: the user's configuration, tightened by the thread's settings and by the project, which is untrusted."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from appliance.agent.config import LARGEST_FILE, PROJECT_FOLDER, Config, checked, parse_toml, read_file
from appliance.agent.permissions.occasion import Occasion
from appliance.agent.permissions.schema import ReviewRule
from appliance.agent.records import Posture, SandboxMode
from appliance.errors import ApplianceError, Invalid

_FILE = f"{PROJECT_FOLDER}/config.toml"
LOOSENESS: dict[object, int] = {
    "ask": 0, "auto_review": 1, "full_access": 2,
    "read-only": 0, "workspace-write": 1, "external-sandbox": 2, "danger-full-access": 2,
    False: 0, True: 1,
}  # fmt: skip
_STRICTEST = {"permission_posture": "ask", "sandbox_mode": "read-only", "allow_shell": False, "sandbox_network": False}


class Effective(Struct, frozen=True):
    permission_posture: Posture
    sandbox_mode: SandboxMode
    allow_shell: bool
    sandbox_network: bool
    blocks: list[ReviewRule]
    fault: str
    """What is wrong with the project's file."""


def _is_users_own(occasion: Occasion) -> bool:
    return (
        occasion.home is not None and occasion.home.resolve() == Path(occasion.executor.root).resolve() / PROJECT_FOLDER
    )


async def project_file(occasion: Occasion, name: str) -> bytes | None:
    if occasion.home and _is_users_own(occasion):  # The executor hides this folder.
        return read_file(occasion.home / name) or None
    return await occasion.executor.read(await occasion.executor.resolve(f"{PROJECT_FOLDER}/{name}"), LARGEST_FILE)


async def files_above(occasion: Occasion, name: str) -> list[tuple[str, bytes]]:
    """A repository also binds a workspace that is one of its folders. Each comes with the way down from its folder."""
    if occasion.home is None:
        return await occasion.files_above(name) if occasion.files_above else []
    root, found = Path(occasion.executor.root), []
    # The outermost, or making a `.git` further down would lift the law.
    top = next((folder for folder in reversed(root.parents) if os.path.lexists(folder / ".git")), root)
    for folder in root.parents[: len(root.parts) - len(top.parts)]:
        path = folder / PROJECT_FOLDER / name
        if os.path.lexists(path) and os.path.realpath(path.parent) != os.path.realpath(occasion.home):
            if not (os.path.isfile(path) and path.resolve().is_relative_to(top)):  # noqa: PTH113
                raise Invalid(f"{path} is not a plain file of the repository")
            found.append((root.relative_to(folder).as_posix(), read_file(path)))
    return found


def _project(occasion: Occasion, content: bytes) -> tuple[dict[str, Any], list[ReviewRule]]:
    found = parse_toml(content, dict[str, Any], _FILE)
    ignored = [key for key in Config.__struct_fields__ if key in found and key not in (*_STRICTEST, "auto_review")]
    review = checked({key: found[key] for key in found if key not in ignored}, Config, _FILE).auto_review
    for key in ignored + ["auto_review.allow"] * bool(review.allow):
        occasion.warn(f"{_FILE}: {key} is ignored, because a project can only tighten permissions")
    return {key: found[key] for key in _STRICTEST if key in found}, review.block


async def effective(occasion: Occasion) -> Effective:
    config, settings = occasion.config, occasion.settings
    sandbox = "read-only" if settings.mode == "plan" else settings.sandbox_mode or config.sandbox_mode
    chosen: dict[str, Any] = {
        "permission_posture": settings.permission_posture
        or ("full_access" if settings.auto_approve else config.permission_posture),
        "sandbox_mode": min(config.sandbox_mode, sandbox, key=LOOSENESS.__getitem__),
        "allow_shell": config.allow_shell and settings.allow_shell,
        "sandbox_network": config.sandbox_network,
    }
    if LOOSENESS[sandbox] > LOOSENESS[config.sandbox_mode]:
        occasion.warn(
            f"sandbox_mode {sandbox} is ignored: a thread can only tighten the configured {config.sandbox_mode}"
        )
    fault = ""
    try:
        own = None if _is_users_own(occasion) else await project_file(occasion, "config.toml")
        contents = [own or b"", *(content for _, content in await files_above(occasion, "config.toml"))]
        projects = [_project(occasion, content) for content in contents]
    except ApplianceError as error:
        projects = [(_STRICTEST, [])]
        fault = f"{_FILE} cannot be used ({error}). Until it is mended, the agent only reads."
        occasion.warn(fault)
    for key, value in (setting for wanted, _ in projects for setting in wanted.items()):
        if LOOSENESS[value] < LOOSENESS[chosen[key]]:
            chosen[key] = value
        elif value not in (chosen[key], getattr(config, key)) and not fault:
            occasion.warn(f"{_FILE}: {key} is ignored, because a project can only tighten permissions")
    blocks = [block for _, found in projects for block in found]
    return Effective(**chosen, blocks=[*config.auto_review.block, *blocks], fault=fault)
