"""Path patterns, in gitignore's syntax."""

import asyncio
import re
from collections.abc import Iterable
from itertools import takewhile

from appliance.agent.executor import Executor
from appliance.agent.sandbox.warden.patterns import folded, reach
from appliance.agent.sandbox.warden.patterns import matches as matches
from appliance.errors import ApplianceError


def tidy(glob: str) -> str:
    """Raises ValueError for a pattern that would not guard what its writer meant it to."""
    glob = glob.strip().replace("\\", "/")
    names = [name for name in glob.split("/") if name not in ("", ".")]
    if not glob or len(glob) > 512 or ".." in names or glob.startswith("!") or not glob.isprintable():
        raise ValueError(f"{glob[:80]!r} is not a pattern of paths inside the workspace, such as `docs/**`")
    if re.search(r"\{[^{}]*,", glob):
        raise ValueError(f"{glob!r} has braces; give each pattern on its own")
    anchored = glob.startswith(("/", "./"))
    if names and names[0].startswith("#"):  # The sandbox would take it for a comment.
        names[0] = "[#]" + names[0][1:]
    return ("/" * anchored + "/".join(names)).replace("[^", "[!") if names else "**"


def seen_from(folder: str, glob: str) -> list[str]:
    """Patterns, relative to the folder, for what a tidy pattern names in it."""
    if folder and guarded([glob], [folder]):
        return ["**"]
    if not folder or "/" not in glob:
        return [glob]
    steps, names = glob.removeprefix("/").split("/"), folded(folder).split("/")
    cuts = [at for at in range(1, len(steps)) if len(names) in reach(folded("/" + "/".join(steps[:at])), names)]
    return ["/" + "/".join(steps[at - (steps[at - 1] == "**") :]) for at in cuts]


def guarded(globs: Iterable[str], paths: Iterable[str]) -> str | None:
    """The first path that a pattern names, in any of the spellings that a file system may take for one."""
    patterns = [folded(glob) for glob in globs]
    return next((path for path in paths if any(matches(glob, folded(path)) for glob in patterns)), None)


async def real(executor: Executor, path: str) -> str | None:
    try:
        return await executor.resolve(path)
    except ApplianceError:
        return None


async def followed(executor: Executor, globs: Iterable[str]) -> tuple[str, ...]:
    """The patterns and, for each that starts at a link, the same pattern from where the link leads."""

    async def spellings(glob: str) -> list[str]:
        steps = glob.removeprefix("/").split("/")
        stem = list(takewhile(lambda step: not set(step) & set("*?["), steps))
        target = await real(executor, "/".join(stem)) if stem else None
        if target is None or target == "/".join(stem):
            return [glob]
        names = [re.sub(r"[*?[]", r"[\g<0>]", name) for name in target.split("/") if name not in ("", ".")]
        return [glob, "/" + "/".join([*names, *steps[len(stem) :]] or ["**"])]

    return tuple(glob for found in await asyncio.gather(*map(spellings, globs)) for glob in found)
