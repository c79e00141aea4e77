"""A reply that is streaming. Each finished block is printed once, and only the rest is drawn again."""

from appliance.agent.markdown import Arriving, parse
from appliance.agent.terminal.drawing import plain, prose
from appliance.agent.terminal.screen import Screen

_HELD_CODE_LINES = 12
_PREVIEWED = 4000


class Reply:
    def __init__(self, screen: Screen) -> None:
        self._screen, self._arriving = screen, Arriving(by_item=True)
        self._gap, self._due = True, False

    def add(self, text: str) -> None:
        arriving = self._arriving
        self._due |= arriving.add(text)
        if not self._due or "\n" not in text:
            return
        self._due = False
        if settled := arriving.settle():
            self._print(settled)
            kinds = [token.tag for token in parse(settled)[-1:] + parse(arriving.tail[:200])[:1]]
            self._gap = settled.endswith("\n\n") or kinds not in (["ul", "ul"], ["ol", "ol"])
        if arriving.fence and arriving.tail.count("\n") > _HELD_CODE_LINES:
            # A long block of code is printed in parts, cut before a line at the margin if there is one.
            opening, *lines, unfinished = arriving.tail.lstrip("\n").split("\n")
            cut = max((n for n, line in enumerate(lines) if n and not lines[n - 1] and line[:1].strip()), default=0)
            cut = cut or len(lines) - 1
            self._print("\n".join([opening, *lines[:cut], ""]), whole=True)
            arriving.tail, self._gap = "\n".join([opening, *lines[cut:], unfinished]), False

    def preview(self) -> list[str]:
        tail = self._arriving.tail
        lines = self._lines(tail) if len(tail) < _PREVIEWED else self._screen.pen.lines(plain(tail[-_PREVIEWED:]))
        return [""] * (self._gap and bool(lines)) + lines

    def finish(self) -> None:
        self._print(self._arriving.tail)

    def _lines(self, text: str) -> list[str]:
        return "\n".join(self._screen.pen.lines(prose(text))).strip("\n").splitlines()

    def _print(self, text: str, whole: bool = False) -> None:
        self._screen.print_lines(self._screen.pen.lines(prose(text)) if whole else self._lines(text), self._gap)
