"""Commands that provably do no more than look at the workspace."""

import re

from appliance.agent.executor import Executor
from appliance.agent.permissions.globs import real
from appliance.agent.permissions.shell.script import Part, Script

# Each with the options that it may have: none that writes, runs a program, follows links or names a file.
_LISTS = {
    "pwd": "",
    "true": "",
    "false": "",
    "echo": ".*",
    "ls": "-[1aAdFhlrRSt]+",
    "git branch": "-[arv]+|--show-current",
}
_LISTS["git status"] = "-[sb]+|--short|--branch|--porcelain"
_LISTS["find"] = "-(?:i?name|i?path|type|maxdepth|mindepth|print|not|o|a|prune|empty)"
_HISTORY = r"--|-\d+|-[npw]|--(?:stat|oneline|graph|cached|staged|name-only|name-status|all|decorate|no-color)"
_SHOWS = {
    "cat": "-[nAbs]+", "head": r"-[nc]?\d*", "tail": r"-[nc]?\d*", "wc": "-[clmw]+", "nl": "", "diff": "-[uq]+",
    "grep": r"-[cEFhHilLnoqrsvwx]+|-[ABC]\d*|--(?:include|exclude|exclude-dir)=.*",
    "rg": r"-[cFgilnoqstvwxS]+|-[ABC]\d*|--files",
    "git log": _HISTORY, "git diff": _HISTORY, "git show": _HISTORY,
}  # fmt: skip
_MOST_OPERANDS = 64


def _operands(part: Part, allowed: dict[str, str]) -> list[str] | None:
    """What may be a file, or None if the command is not on the list."""
    texts = [word.text for word in part.words]
    length = 2 if texts[0] == "git" else 1
    name, rest = " ".join(texts[:length]), texts[length:]
    if name not in allowed or " " in texts[0] or not all(word.exact for word in part.words):
        return None
    operands = [text for text in rest if not text.startswith("-")]
    if not all(re.fullmatch(allowed[name], text) for text in rest if text.startswith("-")):
        return None
    return None if name == "git branch" and operands else [] if name == "echo" else operands


async def only_looks(script: Script, executor: Executor, guards_reads: bool) -> bool:
    """Where a rule keeps some files from being read, nothing that shows content is safe."""
    if not script.is_plain or not script.parts or (guards_reads and script.inputs):
        return False
    paths = {word.text for word in script.inputs}
    for part in script.parts:
        if (operands := _operands(part, _LISTS if guards_reads else _LISTS | _SHOWS)) is None:
            return False
        paths.update(operands)
    return len(paths) <= _MOST_OPERANDS and all([await real(executor, path) is not None for path in paths])
