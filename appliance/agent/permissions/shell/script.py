"""A command line, taken apart."""

import re
from fnmatch import fnmatchcase

from msgspec import Struct

UNKNOWN = "\0"
"""Stands in a word for what only the running shell knows."""

_HARMLESS_VARIABLE = re.compile(r"[a-z][a-z0-9]*|LANG|LC_[A-Z]+|TZ|CI|NO_COLOR|FORCE_COLOR|RUST_BACKTRACE|RUST_LOG")


class TooIntricate(Exception):
    pass


class Word(Struct, frozen=True):
    text: str
    """Without its quotes. The home folder is `~`."""
    exact: bool = True
    splits: bool = False
    """It may turn into any words at all."""
    unseen: bool = False
    """Some of it is another command's output, and not just a variable."""
    anchored: bool = False
    """It starts with a variable that cannot be empty."""

    def could_be(self, text: str) -> bool:
        if self.exact:
            return self.text == text
        return self.splits or fnmatchcase(text, re.sub(r"\[.*|\0|^~", "*", self.text, flags=re.DOTALL))


ANYTHING = Word(UNKNOWN, exact=False, splits=True, unseen=True)


class Part(Struct, frozen=True):
    """One simple command."""

    words: tuple[Word, ...]

    @property
    def program(self) -> str:
        return program_of(self.words[0].text)

    @property
    def arguments(self) -> list[str]:
        return [word.text for word in self.words[1:]]

    @property
    def operands(self) -> list[Word]:
        return [word for word in self.words[1:] if not word.text.startswith("-")]


def program_of(path: str) -> str:
    return path.rpartition("/")[2].casefold().removesuffix(".exe")


class Script(Struct):
    parts: list[Part] = []
    """A wrapper and what it runs are one each."""
    implied: list[Part] = []
    """What a runner such as `npx` seems to be given. These can be denied, and need not be allowed."""
    inputs: list[Word] = []
    outputs: list[Word] = []
    """The files of its redirections."""
    values: list[Word] = []
    """What it puts in variables."""
    functions: list[str] = []
    doubts: list[str] = []
    """Why it may run more than its parts."""
    hidden: str = ""
    """The first doubt that leaves a whole command unseen."""
    alters: bool = False
    """It changes what a program's name or arguments mean, as `PATH=` and functions do."""
    multiplies: bool = False
    """A function starts copies of itself."""
    nodes: int = 0
    """How much has been read."""

    @property
    def everything(self) -> list[Part]:
        return self.parts + self.implied

    @property
    def is_plain(self) -> bool:
        """It does what its parts say, and nothing else."""
        outside = any(not word.exact or word.text.startswith("/") or ".." in word.text for word in self.inputs)
        return not (self.doubts or self.alters or self.outputs or outside)

    def hide(self, why: str) -> None:
        self.doubts.append(why)
        self.hidden = self.hidden or why

    def assign(self, name: str, value: Word) -> None:
        self.values.append(value)
        self.alters |= not _HARMLESS_VARIABLE.fullmatch(name)
