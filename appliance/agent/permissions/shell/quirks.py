"""Where tree-sitter's grammar reads a line without complaint, but not as a shell does. Such a line is not trusted."""

import re
from itertools import pairwise

from tree_sitter import Node

from appliance.agent.permissions.shell.words import text_of

_BLANK = re.compile(rb"(?:[ \t\n]|\\\n)*")
_ONE_LINE = (
    "command", "declaration_command", "unset_command", "file_redirect", "herestring_redirect", "redirected_statement",
    "variable_assignments", "negated_command",
)  # fmt: skip
_ONE_WORD = ("concatenation", "variable_assignment", "simple_expansion")
_TEXT = ("string", "heredoc_body", "expansion")
_RUNS = re.compile(r"`|\$[(\[]|\$\{[^}]{0,200}@P")
_BRACKET_ENDS = {"<", ">", ">>", "<<", "||", "&&", "|", "&", ";", "(", ")", ">=", "<="}


def _unescaped(text: str) -> str:
    return re.sub(r"\\.", "_", text.replace("\\\\", "_").replace("\\\n", ""))


def _leaves(node: Node) -> list[Node]:
    if not node.children or node.type in ("string", "command_substitution", "arithmetic_expansion", "expansion"):
        return [node]
    return [leaf for child in node.children for leaf in _leaves(child)]


def _misread_gaps(node: Node, source: bytes) -> bool:
    edges = [(0, node.start_byte), (node.end_byte, len(source))] if node.type == "program" else []
    if not all(_BLANK.fullmatch(source, start, end) for start, end in edges):
        return True
    for before, after in pairwise(node.children):
        gap = source[before.end_byte : after.start_byte]
        if "heredoc_body" in (before.type, after.type) or after.type == "heredoc_end":
            continue
        joined = gap.replace(b"\\\n", b"")
        if not _BLANK.fullmatch(gap) or (gap and node.type in _ONE_WORD):
            return True
        if gap and not joined and before.is_named and (after.is_named or node.type not in ("list", "pipeline")):
            return True
        if b"\n" in joined and node.type in (*_ONE_LINE, "heredoc_redirect"):
            return True
    return False


def heredoc(node: Node, source: bytes) -> tuple[str, bool] | None:
    """Its text and whether that is expanded, or None if a shell would end it elsewhere."""
    kinds = [child.type for child in node.children]
    if kinds[-2:] != ["heredoc_body", "heredoc_end"] or "heredoc_start" not in kinds:
        return None
    start = re.fullmatch(r"""(['"])([\w .-]+)\1|(\\?)([\w.-]+)""", text_of(node.children[kinds.index("heredoc_start")]))
    head = node.children[-3].end_byte
    line_end, end = source.find(b"\n", head), node.children[-1].end_byte
    if not start or line_end < 0 or source[head:line_end].strip(b" \t") or source[end : end + 1] not in (b"", b"\n"):
        return None
    if any(b"<<" in (child.text or b"") for child in node.children[kinds.index("heredoc_start") + 1 : -2]):
        return None
    expands = not (start[1] or start[3])
    text = source[line_end + 1 : end].decode(errors="replace")
    if expands:
        text = re.sub(r"(\\\\)|\\\n", lambda found: found[1] or "", text)
    lines = [line.lstrip("\t") if "<<-" in kinds else line for line in text.split("\n")]
    mark = start[2] or start[4]
    return ("\n".join(lines[:-1]), expands) if lines[-1] == mark and mark not in lines[:-1] else None


def hides_a_command(node: Node) -> bool:
    """Whether text in which the shell expands has a substitution that the grammar took for text."""
    source, at, rest = node.text or b"", 0, b""
    for child in node.named_children:
        if child.type in ("command_substitution", "arithmetic_expansion", "expansion"):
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
            return source[max(node.start_byte - 1, 0) : node.start_byte] not in b" \t\n;&|(" or source.endswith(
                b"\\\n", 0, node.start_byte
            )
        case "string":
            return hides_a_command(node)
        case "expansion":
            text = text_of(node)
            return hides_a_command(node) or bool(re.search(r"[<>]\(", text)) or any(text.count(q) % 2 for q in "'\"")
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
