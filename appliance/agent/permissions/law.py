"""Layer 7: the repository's law, which can only add holds."""

import json
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from appliance.agent.config import PROJECT_FOLDER, checked, text_of
from appliance.agent.permissions import globs
from appliance.agent.permissions.configuration import files_above, project_file
from appliance.agent.permissions.occasion import Occasion
from appliance.agent.permissions.schema import Table
from appliance.agent.permissions.verdicts import Call, Ground, Refusal
from appliance.agent.records import Posture
from appliance.errors import ApplianceError, Invalid

FILE = f"{PROJECT_FOLDER}/constitution.json"
NAME = "constitution.json"
_MOST_PATHS = 256


class _Invariant(Table, frozen=True):
    text: Annotated[str, msgspec.Meta(max_length=4000)]
    paths: list[str] = []
    action: Literal["ask", "block"] = "ask"


class _File(msgspec.Struct):
    """Other keys are prose for other readers. This one is needed, so that a slip in its name cannot lift the law."""

    protected_invariants: Annotated[list[str | _Invariant], msgspec.Meta(max_length=256)]
    schema_version: Literal[1] = 1


class _Guard(Struct, frozen=True):
    name: str
    text: str
    paths: tuple[str, ...]
    action: str


class Law(Struct, frozen=True):
    advice: tuple[str, ...] = ()
    guards: tuple[_Guard, ...] = ()
    fault: str = ""

    @property
    def protected(self) -> list[str]:
        return [glob for guard in self.guards for glob in guard.paths]


_ITSELF = _Guard("own files", "The agent's permissions are set there.", (PROJECT_FOLDER,), "block")


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found


def _invariants(content: bytes, way_down: str) -> list[_Invariant]:
    """With their paths as they are seen from the workspace."""
    found = checked(json.loads(text_of(content, "it"), object_pairs_hook=_once_each), _File, "its form is wrong")
    invariants = [_Invariant(each) if isinstance(each, str) else each for each in found.protected_invariants]
    if sum(len(each.paths) for each in invariants) > _MOST_PATHS:
        raise Invalid(f"it has more than {_MOST_PATHS} paths")
    return [
        replace(each, paths=[glob for path in each.paths for glob in globs.seen_from(way_down, globs.tidy(path))])
        for each in invariants
    ]


async def read(occasion: Occasion) -> Law:
    try:
        files = [("", await project_file(occasion, NAME)), *await files_above(occasion, NAME)]
        invariants = [each for way, content in files if content is not None for each in _invariants(content, way)]
        advice, guards = [], []
        for number, each in enumerate(invariants, 1):
            advice.append(f"{each.text} (protected: {', '.join(each.paths)})" if each.paths else each.text)
            if paths := await globs.followed(occasion.executor, each.paths):
                guards.append(_Guard(f"constitution.json invariant {number}", each.text, paths, each.action))
        return Law(tuple(advice), tuple(guards))
    except (ApplianceError, ValueError, RecursionError) as error:
        return Law(fault=f"{FILE} cannot be used ({error}). Nothing may be written until the user mends it.")


def judge(law: Law, call: Call, posture: Posture) -> list[Ground]:
    if law.fault and call.tool.kind in ("write", "external"):
        raise Refusal(Ground("law", "malformed", law.fault))
    holds = []
    for guard in sorted((*law.guards, _ITSELF), key=lambda guard: guard.action != "block"):
        if not (path := globs.guarded(guard.paths, call.writes)):
            continue
        reason = f"The repository's law protects {path}: {guard.text}"
        if guard.action == "block":
            mend = "Leave it as it is, or ask the user to change it."
        elif posture != "ask":
            mend = "Changing it needs a person's approval, in the Ask posture."
        elif call.script is not None:
            mend = "A command may not change it. Use a file tool, so that the user sees the change."
        else:
            holds.append(Ground("law", guard.name, reason))
            continue
        raise Refusal(Ground("law", guard.name, f"{reason} {mend}"))
    return holds
