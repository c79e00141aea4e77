"""Turning text into lines for a terminal. Every escape sequence in them is one of our own styles."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import ClassVar

from rich import markdown
from rich.cells import chop_cells
from rich.console import COLOR_SYSTEMS, Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.text import Text
from rich.theme import Theme

from appliance.agent.markdown import parse
from appliance.text import inert, inert_source

_ACTIVE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
# The terminal's own colours, and no background, suit both light and dark.
_THEME = Theme({"markdown.code": "cyan", "markdown.h2": "bold", "markdown.h3": "bold", "markdown.block_quote": "dim"})


def harmless(text: str) -> str:
    """For prose, which keeps its emoji and its special spaces."""
    return _ACTIVE.sub(lambda found: inert(found[0]), text.replace("\r\n", "\n"))


def plain(text: str, style: str = "") -> Text:
    return Text(harmless(text), style)


def output_lines(text: str) -> list[str]:
    """Of a progress bar, only the last state is kept."""
    return [line.rstrip("\r").rpartition("\r")[2] for line in _COLOURS.sub("", text).rstrip().split("\n") if text]


@lru_cache(32)
def _highlighter(language: str) -> Syntax:
    return Syntax("", Syntax("", language).lexer or "text", theme="ansi_dark", background_color="default")


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = self.text.plain.removesuffix("\n")
        for line in _highlighter(self.lexer_name).highlight(f"{code}\n").split(allow_blank=True)[:-1]:
            yield Text.assemble("  ", line, overflow="fold")


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {"fence": _Code, "code_block": _Code, "heading_open": _Heading}


def prose(text: str) -> RenderableType:
    # A link's address is written out, not hidden. Rich's own parser would drop what looks like HTML.
    shown = _Markdown("", hyperlinks=False)
    shown.parsed = parse(harmless(text))
    return shown


class Source:
    """A command or a diff in which nothing can hide: a line that only wraps has another mark than a real one."""

    def __init__(self, text: str, diff: bool = False) -> None:
        self._lines, self._diff = text.removesuffix("\n").split("\n"), diff
        changed = [line for line in self._lines if not line.startswith(("--- ", "+++ ", "@@", "\\"))]
        if diff and all(line.endswith("\r") for line in changed):
            self._lines = [line.removesuffix("\r") for line in self._lines]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        for line in self._lines:
            style = _DIFF_STYLES.get(line[:1], "") if self._diff else "bold"
            parts = chop_cells(inert_source(line).removesuffix("\n"), max(options.max_width - 4, 2)) or [""]
            for index, part in enumerate(parts):
                yield Text.assemble(("  ┆ " if index else "  │ ", "dim"), (part, style))


class Pen:
    def __init__(self, console: Console | None = None) -> None:
        self.console = console or Console(markup=False, emoji=False, highlight=False)
        self.console.push_theme(_THEME)

    def lines(self, *things: RenderableType) -> list[str]:
        try:
            return [self._line(line) for each in things for line in self.console.render_lines(each, pad=False)]
        except RecursionError:
            return ["(too deeply nested to show)"]

    def _line(self, segments: Iterable[Segment]) -> str:
        """Markdown can spell a character as an entity, so what was drawn is checked again."""
        system, parts = COLOR_SYSTEMS.get(self.console.color_system or ""), list(segments)
        while parts and not parts[-1].text.strip(" "):
            parts.pop()
        if parts:
            parts[-1] = parts[-1]._replace(text=parts[-1].text.rstrip(" "))
        drawn = ""
        for text, style, _ in parts:
            style = style and (style.without_color if self.console.no_color else style).update_link(None)
            drawn += style.render(harmless(text), color_system=system) if style else harmless(text)
        return drawn
