"""Whether a simple command is the one that a rule speaks of."""

from collections.abc import Sequence
from enum import IntEnum

from appliance.agent.permissions.shell.script import UNKNOWN, Part, Word, program_of


class Fit(IntEnum):
    NO = 0
    MAYBE = 1
    YES = 2


def starts_with(part: Part, words: Sequence[str], exact: bool) -> bool:
    """To the letter: `./git` and `git -c x=y log` do not start with `git log`."""
    given = part.words if exact else part.words[: len(words)]
    return all(word.exact for word in given) and [word.text for word in given] == list(words)


def leading(words: Sequence[Word]) -> list[int]:
    """Where the first operand may be, since a word that follows an option may be that option's value."""
    found, after_option = [], False
    for at, word in enumerate(words):
        if word.text.startswith(("-", "+")):
            after_option = "=" not in word.text
            continue
        found.append(at)
        if not after_option and word.exact:
            break
        after_option = False
    return found


def _same(word: Word, text: str) -> Fit:
    if word.text == text or word.text.removeprefix("./").rstrip("/") == (text.removeprefix("./").rstrip("/") or None):
        return Fit.YES
    return Fit.MAYBE if word.could_be(text) else Fit.NO


def _spells(given: str, option: str) -> bool:
    """Most programs take the start of a long option for the whole. But `--force` is not `--force-with-lease`."""
    name = given if "=" in option else given.partition("=")[0]
    return name == option or (len(name) > 3 and option.startswith(name) and option[len(name)] != "-")


def _has_option(words: Sequence[Word], option: str) -> Fit:
    given = [word.text for word in words if word.text.startswith("-")]
    if option.startswith("--"):
        found = any(_spells(text, option) for text in given)
    else:
        found = set(option[1:]) <= {letter for text in given if not text.startswith("--") for letter in text[1:]}
    if found:
        return Fit.YES
    return Fit.MAYBE if any(not word.exact and word.could_be(option) for word in words) else Fit.NO


def _has_operands(words: Sequence[Word], wanted: Sequence[str]) -> Fit:
    """The first must be the command's first, and the others follow in order."""
    if not wanted:
        return Fit.YES
    best = Fit.NO
    for start in leading(words)[:64]:
        reached = [_same(words[start], wanted[0])] + [Fit.NO] * (len(wanted) - 1)
        for word in words[start + words[start].exact :] if reached[0] else ():
            # A word that is not exact may become several.
            for at in reversed(range(1, len(wanted))) if word.exact else range(1, len(wanted)):
                reached[at] = max(reached[at], min(reached[at - 1], _same(word, wanted[at])))
        best = max(best, reached[-1])
    return max(best, Fit.MAYBE) if len(leading(words)) > 64 else best


def _is_among(word: Word, options: list[str], operands: list[str]) -> bool:
    if word.text.startswith("-"):
        return word.text == "--" or bool(_has_option([Word(text) for text in options], word.text))
    return any(_same(word, text) for text in operands)


def fit(part: Part, words: Sequence[str], exact: bool = False) -> Fit:
    """Loosely: wherever the program lies, and however its options are ordered or bundled."""
    if part.program != program_of(words[0]):
        unknown = UNKNOWN in part.program and Word(part.program, exact=False).could_be(program_of(words[0]))
        return Fit.MAYBE if unknown else Fit.NO
    rest = part.words[1:]
    options = [word for word in words[1:] if word.startswith("-")]
    operands = [word for word in words[1:] if not word.startswith("-")]
    if exact and any(word.exact and not _is_among(word, options, operands) for word in rest):
        return Fit.NO
    return min([_has_operands(rest, operands), *(_has_option(rest, option) for option in options)])
