"""Reading what a client asks for, whichever way it came."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from appliance.agent.approvals import Approvals
from appliance.agent.records import Settings, Thread, Watcher
from appliance.errors import Invalid

SETTINGS = frozenset(Settings.__struct_fields__)
EDITABLE = SETTINGS | {"title", "archived", "system_prompt", "workspace"}
LONGEST_PROMPT = 4 << 20
_LONGEST = {"title": 1000, "workspace": 4096, "system_prompt": 1 << 18}

T = TypeVar("T")
Limit = Annotated[int, msgspec.Meta(ge=1, le=1000)]


class Listing(msgspec.Struct):
    limit: Limit = 50
    include_archived: bool = False
    archived_only: bool = False

    @property
    def archived(self) -> bool | None:
        return True if self.archived_only else None if self.include_archived else False


class Decision(msgspec.Struct):
    decision: Literal["allow", "deny"]
    remember: bool | None = False

    def deliver(self, approvals: Approvals, approval_id: str, actor: str = "") -> dict[str, Any]:
        approvals.decide(approval_id, self.decision == "allow", bool(self.remember), actor)
        return {"ok": True, "approval_id": approval_id, "decision": self.decision, "delivered": True}


class _Watching(msgspec.Struct):
    watcher: Watcher = "program"


def parsed(given: Mapping[str, Any], kind: type[T], strict: bool = True) -> T:
    try:
        return msgspec.convert(given, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise Invalid(str(error)) from None


def turn_request(body: Mapping[str, Any]) -> tuple[object, dict[str, Any], Watcher]:
    """The prompt, the settings, and who follows it."""
    given = picked(body, SETTINGS | {"prompt", "watcher"})
    return (
        given.get("prompt"),
        {name: given[name] for name in SETTINGS & given.keys()},
        parsed(given, _Watching).watcher,
    )


def picked(body: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Other clients send fields that mean nothing here. One that looks like a slip for a known field is refused."""
    if isinstance(body.get("settings"), dict):
        raise Invalid("give each setting as a field of its own, not inside `settings`")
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
    result = parsed(msgspec.structs.asdict(thread) | changes, Thread)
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
