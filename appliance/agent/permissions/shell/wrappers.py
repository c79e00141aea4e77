"""Programs that run other programs, or code that they are given as text."""

import getopt
import re
from collections.abc import Callable, Sequence

from appliance.agent.permissions.shell.matching import leading
from appliance.agent.permissions.shell.programs import RUNNERS, RUNNING_VERBS, SHELLS, WRAPPERS
from appliance.agent.permissions.shell.script import ANYTHING, UNKNOWN, Part, Script, TooIntricate, Word

_RESERVED = {"!", "{", "}", "if", "then", "elif", "else", "fi", "do", "done", "while", "until", "for", "case", "esac"}
_RESERVED |= {"coproc", "function", "select", "[[", "]]"}
_DECLARING = {"export", "declare", "typeset", "local", "readonly", "alias"}
_ALTERING = {"unset", "let", "hash", "enable", "shopt", "getopts", "mapfile", "readarray", "source", "."}
_HOLDS_CODE = re.compile(r"\w*(?:PAGER|EDITOR|VISUAL|_COMMAND|ASKPASS)|GIT_SSH|GIT_EXTERNAL_DIFF")
_GIT_RUNS = re.compile(
    r".*(?:pager|editor|command|cmd|helper|program|monitor|external|textconv|clean|smudge)|pager\..*"
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=(.*)", re.DOTALL | re.ASCII)
_ASSIGNS = {"time": _ASSIGNMENT, "sudo": _ASSIGNMENT, "env": re.compile(r"([^=\0]*)=(.*)", re.DOTALL)}
_MOST_WRAPPERS, _MOST_GUESSES = 16, 512


def _joined(words: Sequence[Word]) -> Word:
    return Word(" ".join(word.text for word in words), all(word.exact for word in words))


def _filled(words: Sequence[Word], mark: str, splits: bool = False) -> list[Word]:
    return [
        Word(word.text.replace(mark, UNKNOWN), False, splits or word.splits, True) if mark in word.text else word
        for word in words
    ]


class Unwrapper:
    def __init__(self, script: Script, read: Callable[[Word], None]) -> None:
        self._script, self._read = script, read

    def assign(self, name: str, value: Word) -> None:
        self._script.assign(name, value)
        if _HOLDS_CODE.fullmatch(name):
            self._read(value)
        elif name in ("BASH_ENV", "PS4", "GIT_CONFIG_PARAMETERS") or name.startswith(("BASH_FUNC_", "GIT_CONFIG_KEY")):
            self._script.hide(f"{name.partition('%')[0]} can hold commands")

    def add(self, words: Sequence[Word], stdin: Word | None = None, depth: int = 0) -> None:
        if not words:
            return
        script, part = self._script, Part(tuple(words))
        script.parts.append(part)
        program, rest = part.program, words[1:]
        if not words[0].exact:
            script.alters = True
            if re.search(r"[*?[]", program) or (UNKNOWN in program and words[0].unseen):
                script.hide("a program's name is made as it runs")
            elif UNKNOWN in program:
                script.doubts.append("a program's name is in a variable")
            elif words[0].splits:
                script.doubts.append("a program's path is made as it runs")
        if words[0].text in _RESERVED or depth > _MOST_WRAPPERS:
            script.hide("it cannot be parsed")
        elif program in WRAPPERS:
            self.add(self._wrapped(program, rest), stdin, depth + 1)
        elif program in SHELLS:
            self._shell(rest, stdin)
        elif program == "find":
            self._find(rest, depth)
        elif program == "git":
            self._git(rest)
        elif program in RUNNERS:
            self._runner(rest, depth)
        elif verbs := [at for at, word in enumerate(rest[:4]) if word.text in RUNNING_VERBS.get(program, ())]:
            self._runner(rest[verbs[0] + 1 :], depth)
        elif program.startswith("python") and "-m" in part.arguments[:3]:
            script.implied += [Part(tuple(module)) for module in [rest[part.arguments.index("-m") + 1 :]] if module]
        elif not words[0].text.startswith("./"):
            self._builtin(part)

    def guess_programs(self) -> None:
        """A program that a variable names is judged as each value in the line, and as each function's arguments."""
        script = self._script
        if not (unnamed := [part for part in script.parts if UNKNOWN in part.program]):
            return
        values = [[Word(text, UNKNOWN not in text) for text in value.text.split()] for value in script.values]
        values += [list(part.words[1:]) for part in script.parts if part.words[0].text in script.functions]
        if len(values) * len(unnamed) > _MOST_GUESSES:
            raise TooIntricate
        for part in unnamed:
            for words in values:
                if words and words[0].exact and words[0].text not in _RESERVED:
                    self._imply([*words, *part.words[1:]], 0)

    def _imply(self, words: Sequence[Word], depth: int) -> None:
        parts = self._script.parts
        known = len(parts)
        self.add(words, Word(""), depth + 1)
        self._script.implied += parts[known:]
        del parts[known:]

    def _wrapped(self, program: str, words: Sequence[Word]) -> Sequence[Word]:
        usage = WRAPPERS[program]
        try:
            given, left = getopt.getopt(
                [word.text for word in words[:64]], usage.short, [*usage.long.split(), "help", "version"]
            )
        except getopt.GetoptError:
            self._script.hide(f"{program} has an option that is not understood")
            return []
        options, start = dict(given), len(words[:64]) - len(left) + usage.operands
        if program == "command" and options.keys() & {"-v", "-V"}:
            return []
        assignment = _ASSIGNS.get(program)
        while assignment and start < len(words) and (found := assignment.match(words[start].text)):
            self.assign(found[1], Word(found[2], words[start].exact))
            start += 1
        if any(word.splits for word in words[:start]):
            self._script.doubts.append(f"the options of {program} are made as it runs")
        self._script.alters |= bool(options.keys() & {"-C", "-D", "--chdir", "-o", "--output", "-a"})
        inner = words[start:]
        if inner and inner[0].text.startswith("-"):
            self._script.hide(f"{program} has an option that is not understood")
        if program != "xargs" or not inner:
            return inner
        mark = options.get("-I") or options.get("-J") or ("{}" if "-i" in options else "")
        return _filled(inner, mark) if mark else [*inner, ANYTHING]

    def _shell(self, words: Sequence[Word], stdin: Word | None) -> None:
        at, flags = 0, ""
        while at < len(words) and (option := words[at].text).startswith(("-", "+")):
            if option in ("--version", "--help"):
                return
            if not words[at].exact or option in ("--rcfile", "--init-file") or option.startswith("--command"):
                self._script.hide("a shell has an option that is not understood")
            letters = "" if option.startswith("--") else option
            flags, at = flags + letters, at + 1 + letters.casefold().count("o")
        operand = words[at] if at < len(words) else None
        if "c" in flags:
            self._read(operand or ANYTHING)
        elif operand and "s" not in flags:
            self._script_file(operand)
            self._script.implied.append(Part(tuple(words[at:])))
        elif stdin:
            self._read(stdin)
        else:
            self._script.hide("a shell runs whatever it is sent")

    def _script_file(self, file: Word) -> None:
        if file.text.startswith(("/dev/", "/proc/")) or (file.unseen and not file.text.strip(UNKNOWN)):
            self._script.hide("a shell runs whatever it is sent")
        elif not file.text.strip(UNKNOWN):
            self._script.doubts.append("a script's name is in a variable")

    def _find(self, words: Sequence[Word], depth: int) -> None:
        inner: list[Word] | None = None
        for word in words:
            if inner is None:
                if word.text in (";", "{}"):
                    self._script.hide("an action of find is made as it runs")
                inner = [] if word.text in ("-exec", "-execdir", "-ok", "-okdir") else None
                self._script.alters |= word.could_be("-exec") and not word.exact
                self._script.alters |= word.text.startswith(("-fprint", "-fls"))
            elif word.text == ";" or (word.text == "+" and inner and inner[-1].text == "{}"):
                self.add(_filled(inner, "{}"), None, depth + 1)
                inner = None
            else:
                inner.append(word)
        self.add(_filled(inner or [], "{}"), None, depth + 1)

    def _git(self, words: Sequence[Word]) -> None:
        script, at = self._script, 0
        while at < len(words) and (option := words[at].text).startswith("-"):
            at += 2 if option in ("-c", "-C", "--git-dir", "--work-tree", "--namespace") else 1
            script.alters |= option not in ("--no-pager", "-P", "--version", "-C")
            if option.startswith("--config-env"):
                script.hide("git takes its settings from variables")
            if option == "-c" and at <= len(words):
                key, _, value = words[at - 1].text.partition("=")
                code = Word(value.removeprefix("!"), words[at - 1].exact)
                if UNKNOWN in key or key.casefold().startswith(("alias.", "include")):
                    script.hide("git is given an alias, or settings that cannot be seen")
                if value.startswith("!") or _GIT_RUNS.fullmatch(key.casefold()):
                    self._read(code)
        verb, rest = (words[at].text, words[at + 1 :]) if at < len(words) else ("", [])
        for index, word in enumerate(rest):
            name, equals, value = word.text.partition("=")
            if name in ("--exec", "--upload-pack", "--receive-pack", "--extcmd") or (
                name == "-x" and verb in ("rebase", "difftool")
            ):
                self._read(Word(value, word.exact) if equals else _joined(rest[index + 1 : index + 2]))
            elif (verb, name) in (("submodule", "foreach"), ("bisect", "run")):
                self._read(_joined([each for each in rest[index + 1 :] if each.text not in ("--recursive", "--quiet")]))
                break

    def _runner(self, words: Sequence[Word], depth: int) -> None:
        for at in leading(words)[-4:]:
            if words[at].exact and depth < 2:
                self._imply(words[at:], depth)

    def _builtin(self, part: Part) -> None:
        script, program, rest = self._script, part.program, part.words[1:]
        script.alters |= program in _ALTERING or (program == "printf" and bool(rest) and not rest[0].exact)
        script.alters |= program in ("printf", "test", "wait") and any(
            word.text.startswith(("-v", "-p")) for word in rest[:1]
        )
        if program in ("eval", "watch"):
            self._read(
                _joined(
                    rest[(leading(rest) or [0])[-1] :] if program == "watch" else rest[part.arguments[:1] == ["--"] :]
                )
            )
        elif program == "trap" and len(part.operands) > 1:
            self._read(part.operands[0])
        elif program in ("source", ".") and part.operands:
            self._script_file(part.operands[0])
        elif program in ("su", "runuser", "script", "parallel") or (program in ("hash", "enable") and part.operands):
            script.hide(f"what {program} would run is not understood")
        elif program == "read":
            for name in part.operands:
                script.assign(name.text, ANYTHING)
        elif program in _DECLARING:
            script.alters = True
            for word in rest:
                if program == "alias" and "=" in word.text:
                    script.hide("an alias changes what later commands mean")
                elif found := _ASSIGNMENT.match(word.text):
                    self.assign(found[1], Word(found[2], word.exact))
