"""The foot of the terminal: what is still arriving, the line being typed, and the status. All else scrolls away."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from prompt_toolkit import ANSI, Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import ConditionalCompleter, WordCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, CompletionsMenu, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.renderer import CPR_Support
from rich.console import RenderableType

from appliance.agent.terminal.drawing import Pen, harmless, plain

QUIET_SECONDS = 0.6
"""A question takes an answer only once it has been shown, and the keyboard still, for this long."""


@dataclass
class _Question:
    prompt: str
    choices: Collection[str]
    answer: asyncio.Future[str]
    draft: str = ""


class Screen:
    def __init__(self, commands: dict[str, str]) -> None:
        self.pen = Pen()
        self.said: asyncio.Queue[str] = asyncio.Queue()
        self.arriving: Callable[[], Sequence[str]] = list
        self.status: Callable[[], str] = str
        self.interrupt: Callable[[], bool] = lambda: False
        """Whether there was anything to interrupt."""
        self._unprinted: list[str] = []
        self._blank = True
        self._question: _Question | None = None
        self._last_key, self._leaving_until = 0.0, 0.0
        self._more_keys = self._in_burst = False
        completer = WordCompleter(list(commands), meta_dict=commands, sentence=True)
        self._buffer = Buffer(
            completer=ConditionalCompleter(completer, Condition(lambda: self._buffer.text.startswith("/"))),
            complete_while_typing=True,
        )
        self.app: Application[None] = Application(
            self._layout(),
            key_bindings=self._keys(),
            erase_when_done=True,
            min_redraw_interval=0.03,
            before_render=lambda _: self.flush(),
        )
        # The layout takes only the rows that it needs, so it never asks where the cursor is.
        self.app.renderer.cpr_support = CPR_Support.NOT_SUPPORTED
        self.app.key_processor.before_key_press += self._note_key

    def print(self, *things: RenderableType, gap: bool = False) -> None:
        self.print_lines(self.pen.lines(*things), gap)

    def print_lines(self, lines: list[str], gap: bool = False) -> None:
        if lines:
            self._unprinted += [""] * (gap and not self._blank) + lines
            self._blank = not lines[-1]
            self.app.invalidate()

    def flush(self) -> None:
        if self._unprinted:
            lines, self._unprinted = self._unprinted, []
            self.app.renderer.erase()
            self.app.output.write_raw("".join(f"{line}\r\n" for line in lines))
            self.app.output.flush()

    async def ask(self, prompt: str, choices: Collection[str]) -> str:
        """The first letter of the choice, or nothing after Ctrl-C. What was being typed comes back afterwards."""
        self.flush()
        self.app.invalidate()
        self._last_key = time.monotonic()
        while (wait := self._last_key + QUIET_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        question = _Question(prompt, choices, asyncio.get_running_loop().create_future(), self._buffer.text)
        self._question = question
        self._buffer.reset()
        self.app.invalidate()
        try:
            return await question.answer
        finally:
            self._question = None
            self._buffer.reset(Document(question.draft + self._buffer.text))
            self.app.invalidate()

    def _layout(self) -> Layout:
        def prefix(line: int, wraps: int) -> StyleAndTextTuples:
            if self._question and not (line or wraps):
                return [("bold ansiyellow", f"{self._question.prompt} ")]
            return [("bold ansiblue", "  " if line or wraps else "> ")]

        def arriving() -> ANSI:
            room = max(self.app.output.get_size().rows - 8, 1)
            return ANSI("\n".join([*self.arriving()[-room:], ""]))

        def status() -> StyleAndTextTuples:
            leaving = time.monotonic() < self._leaving_until
            return [("ansibrightblack", "Ctrl-C again leaves" if leaving else harmless(self.status()))]

        typing = Window(BufferControl(self._buffer), get_line_prefix=prefix, wrap_lines=True, dont_extend_height=True)
        rows = [
            Window(FormattedTextControl(arriving), dont_extend_height=True),
            typing,
            CompletionsMenu(max_height=12),
            Window(FormattedTextControl(status), wrap_lines=True, dont_extend_height=True),
        ]
        return Layout(HSplit(rows), typing)

    def _note_key(self, _: object) -> None:
        """Where a terminal does not mark a paste, it shows as keys that arrive together."""
        more = bool(self.app.key_processor.input_queue)
        self._last_key, self._in_burst, self._more_keys = time.monotonic(), more or self._more_keys, more

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        keys.add("enter")(self._on_enter)
        keys.add("<bracketed-paste>")(self._on_paste)
        for name in ("c-c", "<sigint>"):
            keys.add(name)(self._on_interrupt)
        for names in (["c-j"], ["escape", "enter"]):
            keys.add(*names)(lambda _: self._buffer.insert_text("\n"))
        keys.add("c-d", filter=Condition(lambda: not self._buffer.text))(lambda _: self.leave())
        keys.add("c-z")(lambda _: self.app.suspend_to_background())
        return keys

    def leave(self) -> None:
        if self.app.is_running and not self.app.is_done:
            self.app.exit()

    def _on_enter(self, _: KeyPressEvent) -> None:
        text, question = self._buffer.text, self._question
        if question:
            self._buffer.reset()
            word = text.strip().lower()
            if self._in_burst or not any(word in (choice, choice[0]) for choice in question.choices):
                question.draft += text + "\n" * self._more_keys
                if not self._more_keys:
                    self.print(plain("That did not answer: type one of the letters, then Enter.", "dim"))
            elif not question.answer.done():
                question.answer.set_result(word[0])
        elif self._more_keys:
            self._buffer.insert_text("\n")
        elif text.strip():
            self._buffer.reset(append_to_history=True)
            self.said.put_nowait(text.encode(errors="replace").decode())

    def _on_paste(self, event: KeyPressEvent) -> None:
        text = event.data.replace("\r\n", "\n").replace("\r", "\n")
        if self._question:
            self._question.draft += text
            self.print(plain("Pasted text cannot answer. It is kept for your next message.", "dim"))
        else:
            self._buffer.insert_text(text)

    def _on_interrupt(self, _: KeyPressEvent) -> None:
        if self.interrupt():
            return
        if self._question and not self._question.answer.done():
            self._question.answer.set_result("")
        elif self._buffer.text:
            self._buffer.reset(append_to_history=True)
        elif time.monotonic() < self._leaving_until:
            self.leave()
        else:
            self._leaving_until = time.monotonic() + 2
            asyncio.get_running_loop().call_later(2.1, self.app.invalidate)
