"""Bare `appliance agent` on a real pseudo-terminal."""

import os
import re
import termios
import threading
from contextlib import contextmanager, suppress

from tests.agent.driving import wait_for

_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Terminal:
    def __init__(self, master, process):
        self._master, self.process, self._received, self._seen = master, process, bytearray(), 0
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        with suppress(OSError):
            while data := os.read(self._master, 65536):
                self._received += data

    @property
    def raw(self):
        return self._received.decode(errors="replace")

    @property
    def text(self):
        return _SEQUENCE.sub("", self.raw)

    def shows(self, text):
        """After what was last waited for."""
        try:
            wait_for(lambda: text in self.text[self._seen :])
        except AssertionError:
            raise AssertionError(f"no {text!r} in:\n{self.text[self._seen :][-3000:]}") from None
        self._seen = self.text.index(text, self._seen) + len(text)

    def press(self, keys):
        os.write(self._master, keys.encode())

    def enter(self, line):
        self.press(f"{line}\r")

    def paste(self, text):
        self.press(f"\x1b[200~{text}\x1b[201~")

    def answer(self, letter):
        """As a person does: Enter comes after the letter has appeared. No prompt holds its capital."""
        self.press(letter.upper())
        self.shows(letter.upper())
        self.press("\r")

    def ended(self):
        status = self.process.wait(30)
        self.reader.join(30)
        return status


@contextmanager
def conversing(user, *words, ready="/help lists"):
    master, slave = os.openpty()
    termios.tcsetwinsize(slave, (40, 120))
    user.env |= {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
    with user.spawn("agent", *words, stdin=slave, stdout=slave, stderr=slave, start_new_session=True) as process:
        os.close(slave)
        terminal = Terminal(master, process)
        try:
            terminal.shows(ready)
            yield terminal
        finally:
            process.kill()
            terminal.ended()
            os.close(master)
    assert "Traceback" not in terminal.text, terminal.text
