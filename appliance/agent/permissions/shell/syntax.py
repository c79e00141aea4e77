"""Reads a command line with bash's grammar, and finds every command in it."""

import re
from collections import Counter
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from appliance.agent.permissions.shell import quirks
from appliance.agent.permissions.shell.script import ANYTHING, UNKNOWN, Part, Script, Word
from appliance.agent.permissions.shell.words import text_of, word_of, words_of
from appliance.agent.permissions.shell.wrappers import Unwrapper

LONGEST = 128 * 1024
_DEEPEST = 8
_NOWHERE = ("/dev/null", "/dev/stdout", "/dev/stderr")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_ALTERING = ("function_definition", "arithmetic_expansion", "subscript", "c_style_for_statement", "((", "[[")
_SUBSCRIPT_RUNS = re.compile(r"\w\[(?:\$\(|`)")
_UNCLEAR = "shells may read its quoting or layout in another way"


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def parse(line: str) -> Script:
    script = Script()
    if len(line) > LONGEST or UNKNOWN in line:
        script.hide("it is longer than 128 kB, or is not text")
        return script
    try:
        _Reader(script, line, 0).read()
    except RecursionError:
        script.hide("it is nested too deeply")
    if any(_SUBSCRIPT_RUNS.search(word.text) for word in script.values):
        script.hide("a value holds a command that arithmetic would run")
    return script


class _Reader:
    def __init__(self, script: Script, line: str, depth: int) -> None:
        self._script, self._line, self._depth = script, line, depth
        self._source = line.encode(errors="replace")
        self._mentions = Counter(re.findall(r"(?<![\w$])(?<!\$\{)\w+", line))
        self._constants = {} if self._mentions["HOME"] else {"HOME": "~"}
        self._redirects: dict[int, list[Node]] = {}
        """By the simple command that they belong to, which is not where the grammar puts them."""
        self._unwrapper = Unwrapper(script, self._nested)

    def read(self) -> None:
        root = Parser(_language()).parse(self._source).root_node
        if root.has_error:
            self._script.hide("it cannot be parsed")
        # With a stack, since a chain of n commands is a tree n deep.
        waiting = [(root, True)]
        while waiting:
            node, certain = waiting.pop()
            if quirks.misread(node, self._source):
                self._script.hide(_UNCLEAR)
            children = self._visit(node, certain)
            first_only = node.type == "list"
            certain = certain and node.type in ("program", "list")
            waiting += reversed([(child, certain and not (first_only and at)) for at, child in enumerate(children)])

    def _nested(self, code: Word) -> None:
        if self._depth >= _DEEPEST or len(self._script.parts) > 10_000:
            self._script.hide("it is nested too deeply")
            return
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
                for value in words_of(node.children_by_field_name("value"), self._constants) or [ANYTHING]:
                    script.assign(name, value)
            case "function_definition":
                name = re.escape("".join(map(text_of, node.children_by_field_name("name"))))
                script.multiplies |= bool(re.search(rf"(?<!\w){name}\s*[|&]\s*{name}(?!\w)", text_of(node)))
            case "file_redirect":
                self._file(node)
            case "heredoc_redirect":
                found = quirks.heredoc(node, self._source)
                if found is None or (found[1] and quirks.hides_a_command(node.children[-2])):
                    script.hide("its here-document is unclear; quote the delimiter, as in <<'END'")
                return node.children if found is None or found[1] else node.children[:-2]
            case "expansion":
                script.alters |= not re.fullmatch(r"\s*\$\{#?\w+(?:(?::?[-+?]|[#%/]).*)?\}", text_of(node), re.DOTALL)
                return [child for child in node.named_children if child.children]
        return node.children

    def _attach(self, statement: Node) -> None:
        redirects = [child for child in statement.children if child.type in _REDIRECTS]
        redirects += [inner for outer in redirects for inner in outer.children if inner.type in _REDIRECTS]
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
            return words_of(redirect.children_by_field_name("argument"), self._constants)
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
        if redirect.type == "heredoc_redirect" and (found := quirks.heredoc(redirect, self._source)):
            text, expands = found
            if expands and "\\" in text:
                return None
            return Word(text, exact=not (expands and re.search("[$`]", text)))
        return None

    def _file(self, redirect: Node) -> None:
        operator = next((child.type for child in redirect.children if not child.is_named), ">")
        for target in words_of(redirect.children_by_field_name("destination"), self._constants)[:1]:
            duplicates = operator.endswith("-") or (operator.endswith("&") and re.fullmatch(r"\d+|-", target.text))
            if not duplicates and target.text not in _NOWHERE:
                (self._script.inputs if operator.startswith("<") else self._script.outputs).append(target)

    def _assignment(self, node: Node, certain: bool) -> None:
        name, value = text_of(node.children[0]), word_of(node.children[2:], self._constants)
        if not re.fullmatch(r"[A-Za-z_]\w*(?:\[.*\])?", name, re.ASCII):
            self._script.hide(_UNCLEAR)
        self._unwrapper.assign(name, value)
        # A variable that is surely set, and only once, is read as its value. No allow rule relies on that.
        once = self._mentions[name] == 1 and not self._mentions["IFS"] and re.fullmatch(r"[\w./~+:-]+", value.text)
        if certain and once and not re.search(r"(?<![&>])&(?![&>])", self._line):
            self._constants[name] = value.text
