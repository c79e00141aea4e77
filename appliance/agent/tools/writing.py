"""The tools that change files: write, edit and patch."""

import re

from appliance.agent.executor import Executor
from appliance.agent.tools import changes, text
from appliance.agent.tools.base import Action
from appliance.agent.tools.inputs import Input, tool
from appliance.errors import Conflict, Invalid, NotFound


class Write(Input):
    """Create a file, with any missing folders, or replace all of one. To change a part, use edit."""

    path: str
    content: str


@tool("write", "write", Write, "write_file", "file_write")
async def write(given: Write, executor: Executor) -> Action:
    change = await changes.begin(given.path, executor)
    old, content = text.decode(change.before or b"") or text.Document(), given.content
    # Whoever writes a carriage return has chosen the line endings.
    if "\r" not in content:
        content = text.with_endings(content, old.lines, old.ending)
    change.after = old.encode(content, given.path)
    return changes.action(f"Write {given.path}", [change], executor)


class Edit(Input):
    """Replace `old_string` in a file. It must match exactly, indentation included, and only once unless
    `replace_all` is set. The file's line endings and encoding are kept."""

    path: str
    old_string: str
    new_string: str
    replace_all: bool = False


@tool("edit", "write", Edit, "edit_file")
async def edit(given: Edit, executor: Executor) -> Action:
    change = await changes.begin(given.path, executor)
    if change.before is None:
        raise NotFound(f"there is no file {given.path}; use write to make it")
    old, new = (string.replace("\r\n", "\n") for string in (given.old_string, given.new_string))
    if not old:
        raise Invalid("old_string is empty; use write to replace a whole file")
    if old == new:
        raise Invalid("old_string and new_string are the same")
    document = text.document(change.before, given.path)
    usual = document.ending
    sought = re.compile(("\r" if usual == "\r" else r"(?:\r\n|(?<!\r)\n)").join(map(re.escape, old.split("\n"))))
    if not (first := sought.search(document.text)):
        raise Invalid(f"old_string is not in {given.path}; read the file again and copy the text exactly")
    if not given.replace_all and sought.search(document.text, first.start() + 1):
        raise Invalid(f"old_string is in {given.path} more than once; add the lines around it, or set replace_all")
    line_end, ending = -1, usual

    def replacement(found: re.Match[str]) -> str:
        nonlocal line_end, ending
        if line_end < found.end() - 1:
            line_end = document.text.find("\n", found.end() - 1) % (len(document.text) + 1)
            ending = text.ending_of(document.text[max(line_end - 1, 0) : line_end + 1]) or usual
        return text.with_endings(new, text.split(found[0]), ending)

    change.after = document.encode(sought.sub(replacement, document.text), given.path)
    return changes.action(f"Edit {given.path}", [change], executor)


class Patch(Input):
    """Apply a unified diff, as `git diff` prints it. It may change, create, delete and rename several files.
    Either all of it applies or none does."""

    patch: str


@tool("patch", "write", Patch, "apply_patch")
async def patch(given: Patch, executor: Executor) -> Action:
    from appliance.agent.tools import diffs, hunks

    touched: dict[str, changes.Change] = {}

    async def change_of(path: str) -> changes.Change:
        fresh = await changes.begin(path, executor)
        change = touched.setdefault(fresh.path, fresh)
        change.names = (*fresh.names[:-1], *change.names)
        return change

    for part in diffs.parse(given.patch):
        source = await change_of(part.old) if part.old else None
        target = await change_of(part.new) if part.new else None
        if source and source.after is None:
            raise NotFound(f"there is no file {part.old}")
        if target and target is not source and target.after is not None:
            raise Conflict(f"{part.new} already exists")
        content = (source and source.after) or b""
        if part.hunks:
            name = part.old or part.new
            document = text.document(content, name)
            patched = hunks.apply(document, part.hunks, name)
            content = document.encode(patched, name) if patched or target else b""
        if target:
            target.after = content
            if part.executable is not None or (source and source is not target):
                target.mode = await _mode(source, part.executable, executor)
        elif content and part.hunks:
            raise Invalid(f"{part.old} holds more than the patch deletes")
        if source and source is not target and not part.copy:
            if len(source.names) > 1:
                raise Invalid(f"{part.old} is reached through a link, so removing it would remove {source.path}")
            source.after = None
    made = [change for change in touched.values() if change.before != change.after or change.mode is not None]
    if not made:
        raise Invalid("the patch changes nothing")
    return changes.action(f"Patch {', '.join(change.path for change in made)}", made, executor)


async def _mode(source: changes.Change | None, executable: bool | None, executor: Executor) -> int:
    mode = 0o644
    if source and source.mode is not None:
        mode = source.mode
    elif source and source.before is not None:
        mode = await executor.mode(source.path)
    if executable is None:
        return mode
    return mode | (mode & 0o444) >> 2 if executable else mode & ~0o111
