"""Showing other people's text on a terminal."""


def inert(value: object) -> str:
    """Text that can neither move the cursor nor start a new line."""
    text = "-" if value is None else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def inert_lines(text: str) -> str:
    return "".join(f"{inert(line.expandtabs())}\n" for line in text.splitlines())
