"""From the grammar's nodes to the word that the shell would make of them."""

import re
from collections.abc import Iterable, Iterator, Mapping

from tree_sitter import Node

from appliance.agent.permissions.shell.script import ANYTHING, UNKNOWN, Word

_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"'}
# `${_}` stands for the unknown part of code that is given as text.
_UNSEEN = re.compile(r"`|[$<>]\(|\$'|\$\{[_!]")
_BARE = ("word", "number", "variable_name", "brace_expression", "test_operator")


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _pieces(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.type in ("concatenation", "command_name", "variable_assignment") or (
            node.type == "number" and node.children
        ):
            yield from _pieces(node.children)
        else:
            yield node


def _expanded(node: Node, constants: Mapping[str, str]) -> str:
    name = re.fullmatch(r"\s*\$(?:(\w+)|\{(\w+)(?::?\?[^}]*)?\})", text_of(node).replace("$(pwd)", "$PWD"))
    return constants.get(name[1] or name[2], UNKNOWN) if name else UNKNOWN


def _is_anchored(source: str, constants: Mapping[str, str]) -> bool:
    start = re.match(r'"?\$(?:(\w+)|\{(\w+)(?:\}|(:\?)))', source)
    return start is not None and (bool(start[3]) or (start[1] or start[2]) in constants)


def _quoted(node: Node, constants: Mapping[str, str]) -> tuple[str, bool]:
    """The text of a string in double quotes, and whether that is all there is to it."""
    source, at, text, exact = node.text or b"", 1, "", True

    def literal(end: int) -> str:
        return re.sub(r'\\([$`"\\])|\\\n', lambda found: found[1] or "", source[at:end].decode(errors="replace"))

    for child in node.named_children:
        if child.type != "string_content":
            # The grammar counts the blanks before an expansion as part of it.
            start = child.end_byte - node.start_byte - len((child.text or b"").lstrip())
            text += literal(start) + _expanded(child, constants)
            at, exact = child.end_byte - node.start_byte, False
    return text + literal(-1), exact


def word_of(nodes: Iterable[Node], constants: Mapping[str, str]) -> Word:
    text, bare, exact, splits = "", "", True, False
    written = ""
    for node in _pieces(nodes):
        written += (source := text_of(node))
        if node.type in _BARE or not node.is_named:
            text += re.sub(r"\\\n|\\(.)", lambda found: found[1] or "", source)
            bare += re.sub(r"\\.", "_", source, flags=re.DOTALL)
            continue
        bare += "_"
        if node.type == "raw_string":
            text += source[1:-1]
        elif node.type == "string":
            inner, whole = _quoted(node, constants)
            text, exact, splits = text + inner, exact and whole, splits or (not whole and "@" in source)
        elif node.type == "ansi_c_string":
            known = set(re.findall(r"\\(.)", source, flags=re.DOTALL)) <= set(_ESCAPES)
            text += re.sub(r"\\(.)", lambda found: _ESCAPES[found[1]], source[2:-1]) if known else UNKNOWN
            exact = False  # Not every shell has this quoting.
        else:
            text += (value := _expanded(node, constants))
            exact, splits = False, splits or (value == UNKNOWN and node.type != "process_substitution")
    if "$" in bare[:-1]:
        return ANYTHING
    if "{" in bare and re.search(r",|\.\.", bare[bare.index("{") : max(bare.rfind("}"), 0)]):
        text, exact = f"{text[: text.index('{')]}*{text[text.rindex('}') + 1 :]}", False
    patterned = bare.startswith("~") or "*" in bare or "?" in bare or "[" in bare.rpartition("]")[0]
    unseen = not exact and bool(_UNSEEN.search(written))
    return Word(text, exact and not patterned, splits, unseen, _is_anchored(written, constants))


def words_of(nodes: Iterable[Node], constants: Mapping[str, str]) -> list[Word]:
    """Nodes that touch are one word, though the grammar does not always say so."""
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and groups[-1][-1].end_byte == node.start_byte:
            groups[-1].append(node)
        else:
            groups.append([node])
    return [word_of(group, constants) for group in groups]
