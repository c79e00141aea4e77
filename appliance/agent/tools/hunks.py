"""Applies hunks where their old lines are found exactly, whatever their line endings."""

from appliance.agent.tools import text
from appliance.agent.tools.diffs import Hunk
from appliance.errors import Invalid


def apply(document: text.Document, hunks: list[Hunk], path: str) -> str:
    old, usual = document.lines, document.ending
    # One character for each distinct line turns finding a hunk into a search for a substring.
    letters: dict[str, str] = {}

    def spell(lines: list[str]) -> str:
        return "".join(letters.setdefault(text.bare(line).removeprefix("\ufeff"), chr(len(letters))) for line in lines)

    if len(old) + sum(len(hunk.lines) for hunk in hunks) > 1_000_000:
        raise Invalid(f"{path} and its patch have over a million lines; use edit")
    spelt = spell(old)
    new: list[str] = []
    done = drift = 0
    for number, hunk in enumerate(hunks, 1):
        sought = spell([line for sign, line in hunk.lines if sign != "+"])
        expected = None if hunk.start is None else hunk.start + drift
        at = _place(spelt, sought, done, expected, f"hunk {number} of {path}")
        drift = drift if hunk.start is None else at - hunk.start
        new += old[done:at]
        replaced: list[str] = []
        for sign, line in hunk.lines:
            if sign == " ":
                new.append(old[at])
                replaced = []
            elif sign == "-":
                replaced.append(old[at])
            else:
                model = replaced.pop(0) if replaced else "".join(new[-1:] or old[:1])
                ending = text.ending_of(model) or (usual if old else text.ending_of(line))
                new.append(text.bare(line) + ending if line.endswith("\n") else line)
            at += sign != "+"
        done = at
    new += old[done:]
    patched = "".join(line if text.ending_of(line) else line + usual for line in new[:-1]) + "".join(new[-1:])
    states_the_end = any(not line.endswith("\n") for hunk in hunks for _, line in hunk.lines)
    return text.bare(patched) if old and not text.ending_of(old[-1]) and not states_the_end else patched


def _place(spelt: str, sought: str, earliest: int, expected: int | None, name: str) -> int:
    if expected is not None and expected >= earliest and spelt.startswith(sought, expected):
        return expected
    if (first := spelt.find(sought, earliest)) < 0:
        raise Invalid(f"{name} does not match the file, so nothing was changed; read the file again")
    if spelt.find(sought, first + 1) >= 0:
        raise Invalid(f"{name} fits in several places, so nothing was changed; give more context or the right line")
    return first
