"""Showing other people's text on a terminal."""

import re

# Fillers and variation selectors count as printable, yet draw nothing.
_UNSEEN = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def inert(value: object) -> str:
    """Text that can neither move the cursor nor start a new line."""
    text = "-" if value is None else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def inert_lines(text: str) -> str:
    """Only a line feed ends a line, as in git, so a file cannot fake a line of a diff."""
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
    return "".join(f"{inert(line.expandtabs())}\n" for line in lines)


def inert_source(text: str) -> str:
    """For code that someone is to approve, in which nothing may go unseen."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], inert_lines(text))


def inert_json(line: bytes) -> bytes:
    """The same JSON, with each character that a terminal or a log would act on written as an escape."""
    text = line.decode(errors="backslashreplace")
    return (text if text.isprintable() else "".join(c if c.isprintable() else _escape(c) for c in text)).encode()


def _escape(character: str) -> str:
    return "\\u" + character.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")


SIZE_UNITS = {"t": 1 << 40, "g": 1 << 30, "m": 1 << 20, "k": 1 << 10}


def show_size(size: int) -> str:
    unit = next((unit for unit, factor in SIZE_UNITS.items() if size >= factor), "k")
    return f"{round(size / SIZE_UNITS[unit], 2):g}{unit.upper()}"
