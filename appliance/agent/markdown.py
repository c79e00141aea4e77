"""Markdown that is still arriving, cut where nothing that follows can change what came before."""

import re

from markdown_it import MarkdownIt

LONGEST = 100_000
"""More than this is not parsed at once, since that would hold up everything else. It is shown as it is."""
_SHORT = 1500
_GROWTH = 16

parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_outliner = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["inline", "text_join"])


class Arriving:
    def __init__(self, by_item: bool = False) -> None:
        """`by_item` also cuts between the items of a list."""
        self.tail = ""
        """What may still change."""
        self.fence = ""
        """The marks that opened the block of code which the tail was last seen to be."""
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
        if len(self.tail) > LONGEST:
            return ""
        # A line that has not ended could still turn out to belong to the block before it.
        lines = self.tail.split("\n")[:-1]
        start = 0
        for token in _outliner.parse("\n".join([*lines, ""])):
            if token.map and (not token.level or (self._by_item and token.level == 1 and token.tag == "li")):
                start, self.fence = token.map[0], token.markup if token.type == "fence" else ""
        length = sum(map(len, lines[:start])) + start
        settled, self.tail = self.tail[:length], self.tail[length:]
        return settled
