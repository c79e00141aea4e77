"""Reading what a client asks to change in a thread's settings."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

import msgspec

from appliance.agent.records import Settings, Thread
from appliance.errors import Invalid

SETTINGS = frozenset(Settings.__struct_fields__)
EDITABLE = SETTINGS | {"title", "archived", "system_prompt", "workspace"}
LONGEST_PROMPT = 4 << 20
_LONGEST = {"title": 1000, "workspace": 4096, "system_prompt": 1 << 18}


def picked(body: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Other clients send fields that mean nothing here. One that looks like a slip for a known field is refused."""
    for name in list(body)[:100]:
        if name not in known and (close := get_close_matches(name[:80].lower(), known, 1, 0.88)):
            raise Invalid(f"there is no field {name[:80]!r}; did you mean {close[0]}?")
    return {name: value for name, value in body.items() if name in known and value is not None}


def changed(thread: Thread, changes: Mapping[str, Any]) -> Thread:
    changes = dict(changes)
    if isinstance(posture := changes.get("permission_posture"), str):
        changes["permission_posture"] = posture.strip().lower().replace("-", "_")
    elif changes.get("auto_approve") is True:
        changes.setdefault("permission_posture", "full_access")
    elif changes.get("auto_approve") is False and thread.permission_posture == "full_access":
        changes.setdefault("permission_posture", "ask")
    if changes.get("model_provider", thread.model_provider) != thread.model_provider:
        changes.setdefault("model", None)
    if changes.get("workspace", thread.workspace) != thread.workspace:
        changes["grants"] = []
    try:
        result = msgspec.convert(msgspec.structs.asdict(thread) | changes, Thread)
    except msgspec.ValidationError as error:
        raise Invalid(str(error)) from None
    for name, most in _LONGEST.items():
        if len(getattr(result, name) or "") > most:
            raise Invalid(f"{name} is over the limit of {most:,} characters")
    result.auto_approve = result.permission_posture == "full_access"
    return result


def checked_prompt(prompt: object) -> str:
    if not isinstance(prompt, str) or not prompt.strip():
        raise Invalid("give a prompt that is not empty")
    if len(prompt) > LONGEST_PROMPT:
        raise Invalid(f"the prompt is over the limit of {LONGEST_PROMPT:,} characters; name a file in it instead")
    return prompt
