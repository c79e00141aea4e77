"""Reads a command line with bash's grammar, and finds every command in it."""

import re
from collections import Counter

from tree_sitter import Node

from appliance.agent.permissions.shell import heredocs, quirks
from appliance.agent.permissions.shell.script import ANYTHING, UNKNOWN, Part, Script, TooIntricate, Word
from appliance.agent.permissions.shell.words import text_of, word_of, words_of
from appliance.agent.permissions.shell.wrappers import Unwrapper

LONGEST = 128 * 1024
_DEEPEST = 8
_MOST_NODES = 20_000
_NOWHERE = ("/dev/null", "/dev/stdout", "/dev/stderr")
_REDIRECTS = ("file_redirect", "herestring_redirect")
_ALTERING = ("function_definition", "arithmetic_expansion", "subscript", "c_style_for_statement", "((", "[[")
_SUBSCRIPT_RUNS = re.compile(r"\w\[(?:\$\(|`)")
_UNCLEAR_HEREDOC = "its here-document is unclear; give one to a line, with a quoted mark, as in <<'END'"
_UNCLEAR = "shells may read its quoting or layout in another way"


def parse(line: str) -> Script:
    script = Script()
    if len(line) > LONGEST or UNKNOWN in line:
        script.hide("it is longer than 128 kB, or is not text")
        return script
    try:
        _Reader(script, line, 0).read()
    except (RecursionError, TooIntricate):
        script.hide("it has too many parts, or is nested too deeply")
    if any(_SUBSCRIPT_RUNS.search(word.text) for word in script.values):
        script.hide("a value holds a command that arithmetic would run")
    return script


class _Reader:
    def __init__(self, script: Script, line: str, depth: int) -> None:
        self._script, self._depth = script, depth
        self._forks = bool(re.search(r"(?<![&>])&(?![&>])", line))
        self._source, self._root, self._heredocs = heredocs.without(line.encode(errors="replace"))
        self._mentions = Counter(re.findall(r"(?<![\w$])(?<!\$\{)\w+", line))
        self._constants = {name: value for name, value in (("HOME", "~"), ("PWD", ".")) if not self._mentions[name]}
        """The variables that surely hold something, which may be UNKNOWN."""
        self._loops: list[tuple[str, int]] = []
        """The variable of each loop that is being read, and where the loop ends."""
        self._redirects: dict[int, list[Node]] = {}
        """By the simple command that they belong to, which is not where the grammar puts them."""
        self._unwrapper = Unwrapper(script, self._nested)

    def read(self) -> None:
        if self._root.has_error:
            self._script.hide("it cannot be parsed")
        # With a stack, since a chain of n commands is a tree n deep.
        waiting = [(self._root, True)]
        while waiting:
            node, certain = waiting.pop()
            self._script.nodes += node.child_count
            if self._script.nodes > _MOST_NODES:
                raise TooIntricate
            if quirks.misread(node, self._source):
                self._script.hide(_UNCLEAR)
            while self._loops and node.start_byte >= self._loops[-1][1]:
                self._constants.pop(self._loops.pop()[0], None)
            children = self._visit(node, certain)
            first_only = node.type == "list"
            certain = certain and node.type in ("program", "list")
            waiting += reversed([(child, certain and not (first_only and at)) for at, child in enumerate(children)])
        if not self._depth:
            self._unwrapper.guess_programs()

    def _nested(self, code: Word) -> None:
        if self._depth >= _DEEPEST:
            raise TooIntricate
        if not code.exact:
            self._script.doubts.append("part of its code is made as it runs")
        _Reader(self._script, code.text.replace(UNKNOWN, "${_}"), self._depth + 1).read()

    def _visit(self, node: Node, certain: bool) -> list[Node]:
        """Takes note of a node, and gives the children that are still to be read."""
        script = self._script
        script.alters |= node.type in _ALTERING
        match node.type:
            case "redirected_statement":
                self._attach(node)
            case "command" | "declaration_command" | "unset_command":
                self._command(node)
            case "test_command":
                script.parts.append(Part((Word(node.children[0].type), ANYTHING)))
                script.alters |= "-v" in text_of(node) or bool(_SUBSCRIPT_RUNS.search(text_of(node)))
            case "variable_assignment":
                self._assignment(node, certain)
            case "for_statement":
                name = "".join(map(text_of, node.children_by_field_name("variable")))
                values = words_of(node.children_by_field_name("value"), self._constants) or [ANYTHING]
                for value in values:
                    script.assign(name, value)
                if self._mentions[name] == 1 and all(value.text[:1].strip(UNKNOWN) for value in values):
                    self._loops.append((name, node.end_byte))
                    self._constants[name] = UNKNOWN
            case "function_definition":
                script.functions.append("".join(map(text_of, node.children_by_field_name("name"))))
                name = re.escape(script.functions[-1])
                script.multiplies |= bool(re.search(rf"(?<!\w){name}\s*[|&]\s*{name}(?!\w)", text_of(node)))
            case "file_redirect":
                self._file(node)
            case "heredoc_redirect":
                script.hide(_UNCLEAR_HEREDOC)
            case "expansion":
                script.alters |= not re.fullmatch(r"\s*\$\{#?\w+(?:(?::?[-+?]|[#%/]).*)?\}", text_of(node), re.DOTALL)
                if default := re.fullmatch(r"\s*\$\{\w+:?[-=+](.+)\}", text_of(node)):
                    script.values.append(Word(default[1].strip("'\"")))
                return quirks.expansions(node)
        return node.children

    def _attach(self, statement: Node) -> None:
        redirects = [child for child in statement.children if child.type in _REDIRECTS]
        owner = statement.child_by_field_name("body")
        while owner and owner.type in ("list", "pipeline", "negated_command", "redirected_statement"):
            owner = owner.children[0] if owner.type == "redirected_statement" else owner.children[-1]
        if owner and owner.type in ("command", "declaration_command", "unset_command"):
            self._redirects.setdefault(owner.id, []).extend(redirects)
        elif any(map(self._trailing, redirects)):
            self._script.hide(_UNCLEAR)

    def _trailing(self, redirect: Node) -> list[Word]:
        """The command's arguments that follow a redirection."""
        if redirect.type != "file_redirect":
            return []
        operator = next(child.type for child in redirect.children if not child.is_named)
        found = words_of(redirect.children_by_field_name("destination"), self._constants)[not operator.endswith("-") :]
        if found and operator.startswith("&"):  # To a POSIX shell they are another command.
            self._script.hide(_UNCLEAR)
        return found

    def _command(self, node: Node) -> None:
        redirects = [child for child in node.children if child.type in _REDIRECTS] + self._redirects.pop(node.id, [])
        skipped = (*_REDIRECTS, "comment", *(["variable_assignment"] if node.type == "command" else []))
        own = [child for child in node.children if child.type not in skipped]
        words, stdin = words_of(own, self._constants), None
        for redirect in sorted(redirects, key=lambda redirect: redirect.start_byte):
            words += self._trailing(redirect)
            before = self._source[max(redirect.start_byte - 64, 0) : redirect.start_byte]
            if re.search(rb"(?:^|[\s;&|(`])(?:\d+|\{\w+\})\Z", before):  # A descriptor that was taken for a word.
                self._script.hide(_UNCLEAR)
            if redirect.children[0].type.startswith("<") or text_of(redirect.children[0]) == "0":
                stdin = self._input(redirect)
        if any(_SUBSCRIPT_RUNS.search(word.text) for word in words):
            self._script.doubts.append("an argument holds a command that arithmetic would run")
        self._unwrapper.add(words, stdin)

    def _input(self, redirect: Node) -> Word | None:
        if redirect.type == "herestring_redirect":
            return word_of(redirect.named_children[-1:], self._constants)
        found = self._heredoc(redirect)
        if found is None or (found.expands and "\\" in found.text):
            return None
        return Word(found.text, exact=not (found.expands and re.search("[$`]", found.text)))

    def _heredoc(self, redirect: Node) -> heredocs.Heredoc | None:
        return next(filter(None, (self._heredocs.get(child.start_byte) for child in redirect.children)), None)

    def _file(self, redirect: Node) -> None:
        if found := self._heredoc(redirect):
            for quoted in heredocs.substitutions(found.text) if found.expands else ():
                if quoted is None:
                    self._script.hide(_UNCLEAR_HEREDOC)
                else:
                    self._nested(Word(f"text={quoted}"))
            return
        operator = next((child.type for child in redirect.children if not child.is_named), ">")
        for target in words_of(redirect.children_by_field_name("destination"), self._constants)[:1]:
            duplicates = operator.endswith("-") or (operator.endswith("&") and re.fullmatch(r"\d+|-", target.text))
            if operator.endswith("&") and re.match("-.", target.text):
                self._script.hide(_UNCLEAR)
            if not duplicates and target.text not in _NOWHERE:
                (self._script.inputs if operator.startswith("<") else self._script.outputs).append(target)

    def _assignment(self, node: Node, certain: bool) -> None:
        name, value = text_of(node.children[0]), word_of(node.children[2:], self._constants)
        if (
            not re.fullmatch(r"[A-Za-z_]\w*(?:\[.*\])?", name, re.ASCII)
            or self._source[node.end_byte : node.end_byte + 1] not in b" \t\n;&|)<>`"
        ):
            self._script.hide(_UNCLEAR)
        self._unwrapper.assign(name, value)
        # A variable that is surely set, and only once, is read as its value. No allow rule relies on that.
        once = self._mentions[name] == 1 and not self._mentions["IFS"] and re.fullmatch(r"[\w./~+:-]+", value.text)
        if certain and once and not self._forks:
            self._constants[name] = value.text
