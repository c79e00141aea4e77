"""Where tree-sitter's grammar reads a line without complaint, but not as a shell does. Such a line is not trusted."""

import re
from itertools import pairwise

from tree_sitter import Node

from appliance.agent.permissions.shell.words import text_of

_BLANK = re.compile(rb"(?:[ \t\n]|\\\n)*")
_APART = b" \t\n;&|("
_ONE_LINE = (
    "command", "declaration_command", "unset_command", "file_redirect", "herestring_redirect", "redirected_statement",
    "variable_assignments", "negated_command",
)  # fmt: skip
_ONE_WORD = ("concatenation", "variable_assignment", "simple_expansion")
_TEXT = ("string", "expansion")
_EXPANDING = ("command_substitution", "arithmetic_expansion", "expansion")
_RUNS = re.compile(r"`|\$[(\[]|\$\{[^}]{0,200}@P")
_BRACKET_ENDS = {"<", ">", ">>", "<<", "||", "&&", "|", "&", ";", "(", ")", ">=", "<="}


def _unescaped(text: str) -> str:
    return re.sub(r"\\.", "_", text.replace("\\\\", "_").replace("\\\n", ""))


def _leaves(node: Node) -> list[Node]:
    if not node.children or node.type in ("string", "command_substitution", "arithmetic_expansion", "expansion"):
        return [node]
    return [leaf for child in node.children for leaf in _leaves(child)]


def _misread_gaps(node: Node, source: bytes) -> bool:
    if node.type == "program":
        start, end = (node.children[0].start_byte, node.children[-1].end_byte) if node.children else (0, 0)
        if not _BLANK.fullmatch(source[:start] + source[end:]):
            return True
    for before, after in pairwise(node.children):
        gap = source[before.end_byte : after.start_byte]
        joined = gap.replace(b"\\\n", b"")
        if not _BLANK.fullmatch(gap) or (gap and node.type in _ONE_WORD):
            return True
        if gap and not joined and before.is_named and (after.is_named or node.type not in ("list", "pipeline")):
            return True
        keyword = not before.is_named and (
            before.type.isalpha() or (before.type, node.type) == ("{", "compound_statement")
        )
        if keyword and not joined and source[after.start_byte : after.start_byte + 1] not in _APART + b")<>":
            return True
        if b"\n" in joined and node.type in _ONE_LINE:
            return True
    return False


def expansions(node: Node) -> list[Node]:
    """Those that are next within a string or an expansion."""
    return [
        inner for child in node.named_children for inner in ([child] if child.type in _EXPANDING else expansions(child))
    ]


def _hides_a_command(node: Node) -> bool:
    """Whether text in which the shell expands has a substitution that the grammar took for text."""
    source, at, rest = node.text or b"", 0, b""
    for child in expansions(node):
        rest += source[at : child.start_byte - node.start_byte] + b" "
        at = child.end_byte - node.start_byte
    return bool(_RUNS.search(_unescaped((rest + source[at:]).decode(errors="replace"))))


def misread(node: Node, source: bytes) -> bool:
    kind = node.type
    if kind not in _TEXT and _misread_gaps(node, source):
        return True
    match kind:
        case "word" | "regex" | "extglob_pattern" | "variable_name" | "test_operator":
            bare = _unescaped(text := text_of(node))
            special = (
                r"[ \t\n;&|<>()'\"`]|\$[\w{\[]" if kind != "regex" and kind != "extglob_pattern" else r"[`;\n]|[$<>]\("
            )
            return bool(re.search(special, bare)) or "\\\n" in text
        case "comment":
            return source[max(node.start_byte - 1, 0) : node.start_byte] not in _APART or source.endswith(
                b"\\\n", 0, node.start_byte
            )
        case "string":
            return _hides_a_command(node)
        case "expansion":
            text = text_of(node)
            return _hides_a_command(node) or bool(re.search(r"[<>]\(", text)) or any(text.count(q) % 2 for q in "'\"")
        case "negated_command":
            return not text_of(node).startswith(("! ", "!\t"))
        case "file_descriptor":
            return not text_of(node).isdecimal() or source[max(node.start_byte - 1, 0) : node.start_byte] not in _APART
        case "ansi_c_string":
            return "\\'" in text_of(node)
        case "command_substitution":
            text = text_of(node).lstrip().removeprefix("$")
            return text.startswith("((") or (text.startswith("`") and bool(re.search(r"[`\\]", text[1:-1])))
        case "test_command":
            leaves = {leaf.type for leaf in _leaves(node)}
            spaced = re.fullmatch(r"\[\[?\s.*\s\]\]?", text_of(node), re.DOTALL)
            return not spaced or ("[" in leaves and bool(leaves & _BRACKET_ENDS or "\n" in text_of(node)))
    return kind == "``"
