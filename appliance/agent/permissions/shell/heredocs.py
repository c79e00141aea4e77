"""Here-documents are cut out before parsing, since the grammar misreads common ones and misses commands in others."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice

import tree_sitter_bash
from msgspec import Struct
from tree_sitter import Language, Node, Parser

from appliance.agent.permissions.shell.script import TooIntricate

_OPERATOR = re.compile(rb"""(?<![<\\])<<(-?)[ \t]*(?:(['"])([\w .-]+)\2|(\\?)([\w.-]+))(?=[ \t\n;&|)<>])""")
_SUBSTITUTION = re.compile(r"\\.|\$\$|\$\{\w+\}|(\$[({\[]|`)", re.DOTALL)
_ENCLOSING = ("command_substitution", "process_substitution", "string", "expansion", "array", "arithmetic_expansion")
_TIMING = re.compile(rb"time(?= +(?:\(|(?:\{|for|while|until|if)\s))")
_MOST = 64


class Heredoc(Struct, frozen=True):
    text: str
    expands: bool
    mark: str
    origin: int
    """Where its operator was in the line as given."""
    newline: int
    """Where its text was cut out."""


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def tree(source: bytes) -> Node:
    if source.count(b"<<") > 4 * _MOST:  # The grammar's time grows with the square of their number.
        raise TooIntricate
    return Parser(_language()).parse(source).root_node


def _untimed(source: bytes) -> tuple[bytes, Node]:
    """The grammar does not know that `time` can stand before a compound command."""
    root = tree(source)
    plain = _TIMING.sub(
        lambda found: b" " * len(found[0]) if _starts_command(root, found.start()) else found[0], source
    )
    return plain, root if plain == source else tree(plain)


def _starts_command(root: Node, place: int) -> bool:
    word = root.descendant_for_byte_range(place, place + 1)
    name = word and word.parent
    return bool(name and name.type == "command_name" and name.text == b"time" and not name.prev_sibling)


def _body(source: bytes, start: int, mark: bytes, expands: bool, strips: bool) -> tuple[bytes, int] | None:
    lines: list[bytes] = []
    line = b""
    while start < len(source):
        end = source.find(b"\n", start) + 1 or len(source)
        piece, start = source[start:end].removesuffix(b"\n"), end
        if expands and (len(piece) - len(piece.rstrip(b"\\"))) % 2:
            line += piece[:-1]
            continue
        line = (line + piece).lstrip(b"\t" if strips else b"")
        if line == mark:
            return b"".join(lines), end
        lines.append(line + b"\n")
        line = b""
    return None


def _cut(source: bytes, skipped: set[int]) -> tuple[bytes, dict[int, Heredoc]]:
    kept, at, found = b"", 0, {}
    for operator in islice(_OPERATOR.finditer(source), 4 * _MOST):
        start, newline = operator.start(), source.find(b"\n", operator.end())
        if start < at or start in skipped or newline < 0:
            continue
        mark, expands = operator[3] or operator[5], not (operator[2] or operator[4])
        if body := _body(source, newline + 1, mark, expands, bool(operator[1])):
            place = len(kept) + start - at
            kept += source[at:start] + b"<_" + source[operator.end() : newline + 1]
            found[place] = Heredoc(body[0].decode(errors="replace"), expands, mark.decode(), start, len(kept) - 1)
            at = body[1]
    return kept + source[at:], found


def _enclosure(node: Node | None) -> Node | None:
    while node and node.type not in _ENCLOSING:
        node = node.parent
    return node


def _is_real(root: Node, source: bytes, place: int, heredoc: Heredoc) -> bool:
    """Whether a shell would see this operator, and take the same lines for its text."""
    operator = root.descendant_for_byte_range(place, place + 1)
    newline = root.descendant_for_byte_range(heredoc.newline, heredoc.newline + 1)
    if not (operator and operator.parent and operator.parent.type == "file_redirect" and newline and newline.children):
        return False
    around = _enclosure(operator)
    if around != _enclosure(newline) or source.endswith(b"\\", 0, heredoc.newline):
        return False
    # Inside a substitution, bash also ends it at a line that only starts with the mark.
    early = re.search(rf"^{re.escape(heredoc.mark)}.*\)", heredoc.text, re.MULTILINE)
    while around:
        if early or around.children[0].type.endswith("`"):
            return False
        around = _enclosure(around.parent)
    return True


def without(source: bytes) -> tuple[bytes, Node, dict[int, Heredoc]]:
    """The line with `<_` for each one, its tree, and each by the place of its `<`. One that is unclear is left in."""
    skipped: set[int] = set()
    while len(skipped) < 8:
        kept, found = _cut(source, skipped)
        kept, root = _untimed(kept)
        false = next((each for place, each in found.items() if not _is_real(root, kept, place, each)), None)
        if false is None:
            return kept, root, found
        skipped.add(false.origin)
    return source, tree(source), {}


def substitutions(text: str) -> Iterator[str | None]:
    """Each that a shell would expand in it, in double quotes. None if the end of one cannot be found."""
    at, tries = 0, 8 * _MOST
    while found := _SUBSTITUTION.search(text, at):
        at = found.end()
        if not found[1]:
            continue
        closer = {"(": ")", "{": "}", "[": "]", "`": "`"}[found[1][-1]]
        while (tries := tries - 1) > 0 and 0 < (at := text.find(closer, at) + 1) < found.start() + 4096:
            quoted = f'"{text[found.start() : at]}"'
            root = tree(source := quoted.encode(errors="replace"))
            inner = root.descendant_for_byte_range(1, len(source) - 1)
            if not root.has_error and inner and inner.type in _ENCLOSING and inner.start_byte == 1:
                yield quoted
                break
        else:
            yield None
            return
