"""Markdown that is still arriving, cut where nothing that follows can change what came before."""

import re
from contextlib import suppress

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

LONGEST = 200_000
_MOST_TOKENS = 60_000
_MOST_STEPS = 80_000
_SHORT = 1000
_GROWTH = 16


class _TooMuch(Exception):
    pass


def _within_bounds(state: StateBlock, *_: object) -> bool:
    if len(state.tokens) > min(200 + 3 * len(state.src), _MOST_TOKENS):
        raise _TooMuch
    return False


def _within_steps(state: StateInline, _: bool) -> bool:
    state.env["steps"] = state.env.get("steps", 0) + 1
    if state.env["steps"] > _MOST_STEPS:
        raise _TooMuch
    return False


def _parser() -> MarkdownIt:
    # Links by reference would let a short text repeat a long address without end, and could not be cut apart.
    made = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("reference")
    # A table fills its short rows with cells. It asks the rules of this chain before each row.
    made.block.ruler.before("table", "bounds", _within_bounds, {"alt": ["blockquote"]})
    # Brackets that never close are each tried many times.
    made.inline.ruler.before("text", "steps", _within_steps)
    return made


_whole, _outline = _parser(), _parser().disable(["inline", "text_join"])


def parse(text: str, parser: MarkdownIt = _whole) -> list[Token]:
    """What is so large that parsing it would hold up everything else comes back as it is, in one block of code."""
    with suppress(_TooMuch):
        if len(text) <= LONGEST:
            return parser.parse(text)
    return [Token("code_block", "code", 0, content=text, block=True)]


class Arriving:
    def __init__(self, by_item: bool = False) -> None:
        """`by_item` also cuts between the items of a list."""
        self.tail = ""
        """What may still change."""
        self.fence = ""
        """The marks that opened the block of code in which the tail was last seen to end."""
        self._by_item, self._unparsed = by_item, 0

    def add(self, text: str) -> bool:
        """Whether the tail is due to be parsed. A long one must first grow by a share, so that the work is linear."""
        text = text.replace("\r", "")
        self.tail += text
        self._unparsed += len(text)
        if len(self.tail) <= _SHORT or self._unparsed * _GROWTH >= len(self.tail):
            return True
        if self.fence and re.search(rf"\n {{0,3}}{self.fence}+ *\n", self.tail[-len(text) - 20 :]):
            self.fence = ""
            return True
        return False

    def settle(self) -> str:
        """Takes the finished blocks from the tail."""
        self._unparsed = 0
        # A line that has not ended could still turn out to belong to the block before it.
        lines = self.tail.split("\n")[:-1]
        start, self.fence = 0, ""
        for token in parse("\n".join([*lines, ""]), _outline):
            if token.map and (not token.level or (self._by_item and token.level == 1 and token.tag == "li")):
                start, end = token.map
                unclosed = token.type == "fence" and token.content.count("\n") == end - start - 1
                self.fence = token.markup if unclosed else ""
        length = sum(map(len, lines[:start])) + start
        settled, self.tail = self.tail[:length], self.tail[length:]
        return settled
