"""Layer 5: the user's typed rules. One that restricts is matched loosely, and one that allows, to the letter."""

import re
import shlex
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from appliance.agent.config import parse_toml, read_file
from appliance.agent.permissions import globs
from appliance.agent.permissions.occasion import Occasion
from appliance.agent.permissions.schema import Table, Text
from appliance.agent.permissions.shell.matching import Fit, fit, starts_with
from appliance.agent.permissions.verdicts import Call, Ground, Refusal, is_named
from appliance.agent.records import Name
from appliance.agent.tools.base import Kind
from appliance.errors import Invalid

_DENIES = "The user's rule denies {}. Do without it, or ask the user to change the rule."


class _Written(Table, frozen=True):
    tool: Name
    action: Literal["deny", "ask", "allow"] = "ask"
    command: Text | None = None
    command_exact: bool | Text = False
    """The command, or true if `command` is exact."""
    path: Text | None = None
    workspace: Text | None = None


class _File(Table, frozen=True):
    rules: list[_Written] = []


class Rule(Struct, frozen=True):
    name: str
    action: str
    tool: str
    kinds: frozenset[Kind]
    """Of the tools that it names."""
    line: str = ""
    words: tuple[str, ...] = ()
    """Empty if `line` is more than one plain command."""
    exact: bool = False
    paths: tuple[str, ...] = ()

    def ground(self, says: str, rememberable: bool = True) -> Ground:
        subject = self.line or (self.paths[0] if self.paths else self.tool)
        return Ground("rules", self.name, says.format(f"`{subject}`"), rememberable)


class Finding(Struct):
    holds: list[Ground] = []
    suspicions: list[Ground] = []
    """Deny rules that what is unknown in a command may break."""
    cleared: Ground | None = None


def _rule(written: _Written, name: str, occasion: Occasion) -> Rule:
    kinds = frozenset(tool.kind for tool in occasion.tools if is_named(tool, written.tool))
    exact = written.command_exact
    line = (exact if isinstance(exact, str) else written.command or "").strip()
    if (isinstance(exact, str) and written.command) or (exact is True and not line):
        raise ValueError("give the command once, in `command` or in `command_exact`")
    if line and (written.path or (kinds and "shell" not in kinds)):
        raise ValueError("a rule with a command is for the shell tool, and has no `path`")
    if written.path and kinds == {"external"}:
        raise ValueError("this tool's calls have no path")
    compound = re.search(r"[;&|<>()`$\n]|^\w+=", re.sub(r"'[^']*'|\"[^\"$`]*\"", "", line))
    if not exact and (compound or line.endswith("*")):
        raise ValueError(
            "`command` is the first words of one command, with no `*`; for a whole line use `command_exact`"
        )
    paths: tuple[str, ...] = ()
    if written.path:
        path, root = Path(written.path).expanduser(), occasion.executor.root
        inside = path.is_absolute() and path.is_relative_to(root)
        paths = (globs.tidy(f"/{path.relative_to(root).as_posix()}" if inside else written.path),)
    words = () if compound else tuple(shlex.split(line))
    return Rule(name, written.action, written.tool, kinds, line, words, bool(exact), paths)


def load(occasion: Occasion) -> list[Rule]:
    if occasion.home is None:
        return []
    path, rules = occasion.home / "permissions.toml", []
    for number, written in enumerate(parse_toml(read_file(path), _File, path).rules, 1):
        try:
            rule = _rule(written, f"permissions.toml rule {number}", occasion)
            workspace = Path(written.workspace or occasion.executor.root).expanduser()
            if written.workspace and not workspace.is_absolute():
                raise ValueError("`workspace` must be an absolute path")
        except (ValueError, RuntimeError) as error:
            raise Invalid(f"{path}, rule {number}: {error}") from None
        if workspace.resolve() == Path(occasion.executor.root).resolve():
            rules.append(rule)
            if occasion.tools and not rule.kinds:
                occasion.warn(f"{path}, rule {number}: no tool is named {written.tool}")
    return rules


async def with_links(rules: list[Rule], occasion: Occasion) -> list[Rule]:
    return [
        replace(rule, paths=await globs.followed(occasion.executor, rule.paths))
        if rule.paths and rule.action != "allow"
        else rule
        for rule in rules
    ]


def unreadable(rules: list[Rule], *actions: str) -> list[str]:
    return [glob for rule in rules if rule.action in actions and "read" in rule.kinds for glob in rule.paths]


def unwritable(rules: list[Rule]) -> list[str]:
    return [glob for rule in rules if rule.action == "deny" and "write" in rule.kinds for glob in rule.paths]


def _restricts(rule: Rule, call: Call) -> Fit:
    if rule.paths:
        # A path is guarded from every tool, or another would get round the rule.
        reading = "read" in rule.kinds or ("shell" in rule.kinds and call.script is not None)
        writing = "write" in rule.kinds or reading
        return Fit.YES if globs.guarded(rule.paths, call.reads * reading + call.writes * writing) else Fit.NO
    if not is_named(call.tool, rule.tool):
        return Fit.NO
    if not rule.line or rule.line == (call.action.command or "").strip():
        return Fit.YES
    if call.script is None:
        return Fit.NO
    if not rule.words:
        return Fit.YES if " ".join(rule.line.split()) in " ".join((call.action.command or "").split()) else Fit.NO
    fits = [fit(part, rule.words, rule.exact) for part in call.script.everything]
    return max([*fits, Fit.MAYBE if call.script.doubts else Fit.NO])


def _clearing(allows: list[Rule], call: Call) -> Rule | None:
    """The rule that allows the call, or the first of those that do so between them."""
    for rule in allows:
        if not rule.paths and (not rule.line or (rule.exact and rule.line == (call.action.command or "").strip())):
            return rule
    if call.script is None:
        each = [
            next((rule for rule in allows if rule.paths and globs.matches(rule.paths[0], path)), None)
            for path in call.action.paths
        ]
    elif call.script.is_plain:
        each = [
            next((rule for rule in allows if rule.words and starts_with(part, rule.words, rule.exact)), None)
            for part in call.script.parts
        ]
    else:
        return None
    return each[0] if each and all(each) else None


def judge_reading(rules: list[Rule], paths: tuple[str, ...]) -> None:
    for rule in rules:
        if globs.guarded(unreadable([rule], "deny"), paths):
            raise Refusal(rule.ground(_DENIES))


def judge(rules: list[Rule], call: Call) -> Finding:
    found = Finding()
    for rule in sorted(rules, key=lambda rule: (not rule.exact, -len(rule.line), not rule.paths)):
        if rule.action == "allow" or not (fits := _restricts(rule, call)):
            continue
        if rule.action == "ask":
            found.holds.append(rule.ground("A rule asks about {}."))
        elif fits is Fit.YES:
            raise Refusal(rule.ground(_DENIES))
        else:
            found.suspicions.append(rule.ground("A rule denies {}, which this command may hide.", rememberable=False))
    if clearing := _clearing(
        [rule for rule in rules if rule.action == "allow" and is_named(call.tool, rule.tool)], call
    ):
        found.cleared = Ground("rules", clearing.name)
    return found
