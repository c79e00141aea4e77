"""A tool's input is one struct, from which come both the schema that the model sees and the check of what it sends."""

import posixpath
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from appliance.agent.config import checked
from appliance.agent.conversation import ToolSpec
from appliance.agent.executor import Executor
from appliance.agent.tools.base import Action, Kind, Tool


class Input(msgspec.Struct, forbid_unknown_fields=True):
    pass


In = TypeVar("In", bound=Input)
Prepare = Callable[[In, Executor], Awaitable[Action]]


def tool(name: str, kind: Kind, shape: type[In], *aliases: str) -> Callable[[Prepare[In]], Tool]:
    """The struct's docstring describes the tool."""

    def define(prepare: Prepare[In]) -> Tool:
        async def check_and_prepare(given: dict[str, Any], executor: Executor) -> Action:
            # Some models send null for what they mean to leave out.
            stated = {key: value for key, value in given.items() if value is not None}
            return await prepare(checked(stated, shape, f"the input of {name}"), executor)

        schema = msgspec.json.schema(shape)["$defs"][shape.__name__]
        del schema["title"]
        description = " ".join(schema.pop("description").split())
        return Tool(ToolSpec(name, description, schema), kind, check_and_prepare, aliases)

    return define


async def located(path: str, executor: Executor) -> tuple[str, ...]:
    """The path as it was named, if that is inside the workspace and differs, and last where it really leads."""
    real = await executor.resolve(path)
    named = posixpath.relpath(posixpath.join(executor.root, path), executor.root)
    return (real,) if named == real or named.split("/")[0] == ".." else (named, real)
