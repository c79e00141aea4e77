"""The tools that only look: read and search."""

from typing import Annotated

from msgspec import Meta

from appliance.agent.executor import Executor, Search
from appliance.agent.tools import text
from appliance.agent.tools.base import Action, Conditions, Result
from appliance.agent.tools.inputs import Input, located, tool
from appliance.errors import Invalid, NotFound

LONGEST_ANSWER = 100_000
LONGEST_LINE = 2000
MOST_SHOWN = 200
_MOST_FOUND = 5000


class Read(Input):
    """Read a text file of the workspace. Each line comes after its number and a tab, which are not in the file.
    `offset` is the first line, counted from 1, and `limit` is how many lines."""

    path: str
    offset: Annotated[int, Meta(ge=0)] = 1
    limit: Annotated[int, Meta(ge=1)] = 2000


@tool("read", "read", Read, "read_file", "file_read")
async def read(given: Read, executor: Executor) -> Action:
    names = await located(given.path, executor)

    async def perform(_: Conditions) -> Result:
        if (content := await executor.read(names[-1], text.LARGEST_FILE)) is None:
            raise NotFound(f"there is no file {given.path}")
        lines, first = text.document(content, given.path).lines, max(given.offset, 1)
        if not lines:
            return Result("(the file is empty)")
        if first > len(lines):
            raise Invalid(f"{given.path} ends at line {len(lines)}")
        shown, size = [], 0
        for number, line in enumerate(map(text.bare, lines[first - 1 : first - 1 + given.limit]), first):
            cut = f" [{len(line) - LONGEST_LINE} more characters]" if len(line) > LONGEST_LINE else ""
            shown.append(f"{number}\t{line[:LONGEST_LINE]}{cut}")
            if (size := size + len(shown[-1])) > LONGEST_ANSWER:
                break
        if (following := first + len(shown)) <= len(lines):
            shown.append(f"[the file has {len(lines)} lines; go on with offset {following}]")
        return Result("\n".join(shown))

    return Action(f"Read {given.path}", perform, names)


class Find(Input):
    """Find the lines that match a regular expression, in the file or folder `path`. With no pattern, list the files.
    `glob` picks files, as in `*.py` or `src/**/*.{ts,tsx}`. What .gitignore names is left out."""

    pattern: Annotated[str, Meta(max_length=10_000)] = ""
    path: str = "."
    glob: Annotated[str, Meta(max_length=1000)] = ""
    ignore_case: bool = False


@tool("search", "read", Find)
async def search(given: Find, executor: Executor) -> Action:
    names = await located(given.path or ".", executor)

    async def perform(conditions: Conditions) -> Result:
        found = await executor.search(Search(given.pattern, names[-1], given.glob, given.ignore_case, _MOST_FOUND))
        readable = [match for match in found if conditions.may_read(match.path)]
        shown = [f"{m.path}:{m.line}:{m.text}" if m.line else m.path for m in readable[:MOST_SHOWN]]
        if len(readable) > MOST_SHOWN:
            shown.append(f"[only the first {MOST_SHOWN} are shown; narrow the search]")
        return Result("\n".join(shown) or "Nothing was found.")

    summary = f"Search {names[0]} for {given.pattern}" if given.pattern else f"List the files in {names[0]}"
    return Action(summary, perform, names)
