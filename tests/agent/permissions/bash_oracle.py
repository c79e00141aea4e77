"""Random command lines, and what a real bash does with them. They name no real program but wrappers, and no folder."""

import os
import re
import shutil
import subprocess

from appliance.agent.permissions.shell.syntax import parse

PIECES = [
    *"'\"\\`$#;&|(){}<>[]!,*=02xE  \n\n\t\r\x0b\xa0é",
    "aa", "bb", "cc", "-r", "v=1", "''", '""', "$v", "${v}", "$(", "${v:-", "$'", "<(", "<<E", "<<<", "\\\n", "\\ ",
    "&&", "||", "\nE\n",
]  # fmt: skip
WORDS = [
    "x", "-r", "'a b'", '"a b"', "a\\ b", "a'b'\"c\"", '"$v"', "$v", "$(%)", '"$(%)"', '"a $(%) b"', "`%`", "<(%)",
    "${v:-$(%)}", '"${v:-$(%)}"', "{a,b}", "$'a\\n'", '"a\\"b"', "'#'", "a#b", ">f", "2>&1", ">>g", "<<<$(%)",
    "$((1+2))", "\\\n y", "''", "k=1",
]  # fmt: skip
NAMES = ["aa", "bb", "cc", "'aa'", 'b"b"', "\\cc", "v=1 aa", "v=$(%) bb", ">f cc"]
FORMS = [
    "%; %", "% && %", "% || %", "% | %", "%\n%", "(%)", "{ %; }", "{ %; } >f", "! %", "if %; then %; else %; fi",
    "% & wait", "for i in 1; do %; done", "case x in x) %;; esac", "fn() { %; }; fn", "aa <<E\n$(%)\nE\n",
    "aa <<'E' | %\n$(bb)\nE\n", "aa <<-E\n\tx\n\tE\n%", "% # bb\n%", "[ -n x ] && %", "[[ -n $(%) ]]", "export v=$(%)",
    "time @", "env k=1 @", "command @", "nice -n 1 @", "timeout 5 @", "echo x | xargs @",
    "find . -maxdepth 0 -exec @ {} \\;", "eval '@'", "bash -c '@; @'", "bash <<'E'\n%\nE\n", "trap '@' EXIT",
    "p=aa; $p x", "time { %; }", "time (%)",
]  # fmt: skip
_LOG = 'printf "%s\\0" "$@" "END" >> "$LOG/$BASHPID"'


def line_from(random):
    def fill(form, depth):
        form = re.sub("@", lambda _: f"{random.choice(NAMES[:3])} {random.choice(WORDS[:2])}", form)
        return re.sub("%", lambda _: command(depth + 1), form)

    def command(depth):
        if depth > 2:
            return random.choice(NAMES[:3])
        if random.random() < 0.5:
            return fill(random.choice(FORMS), depth)
        return fill(" ".join([random.choice(NAMES), *random.choices(WORDS, k=random.randrange(3))]), depth)

    line = command(random.randrange(3))
    for _ in range(random.randrange(4)):
        at = random.randrange(len(line) + 1)
        line = line[:at] + random.choice(PIECES) + line[at + (random.random() < 0.2) :]
    return line


class Bash:
    def __init__(self, folder):
        self.bin, self.work, self.log = folder / "bin", folder / "work", folder / "log"
        for each in (self.bin, self.work, self.log):
            each.mkdir()
        for name in ("bash", "env", "nice", "timeout", "xargs", "find"):
            (self.bin / name).symlink_to(shutil.which(name))
        for name in ("aa", "bb", "cc"):
            (self.bin / name).write_text(f'#!{shutil.which("bash")}\nset -- {name} "$@"; {_LOG}\n')
            (self.bin / name).chmod(0o755)

    def run(self, line):
        """The commands that it ran, and the files that it made."""
        env = {"PATH": str(self.bin), "LOG": str(self.log), "FUNCNEST": "3"}
        env["BASH_FUNC_command_not_found_handle%%"] = f"() {{ {_LOG}; }}"
        command = [self.bin / "bash", "-c", "--", line]
        ended, held = os.pipe()
        subprocess.run(command, cwd=self.work, env=env, input=b"", capture_output=True, pass_fds=[held], timeout=30)
        os.close(held)
        os.read(ended, 1)  # Until what it left in the background has ended too.
        os.close(ended)
        logs, made = list(self.log.iterdir()), list(self.work.iterdir())
        ran = [log.read_bytes().decode(errors="replace").split("\0")[:-2] for log in logs]
        for path in logs + made:
            path.unlink()
        return [words for words in ran if words], [path.name for path in made]

    def unforeseen(self, line):
        """What it did that the parser, though sure of the line, did not list."""
        script = parse(line)
        if script.doubts:
            return None
        ran, made = self.run(line)
        return [words for words in ran if not any(_could_be(part.words, words) for part in script.everything)] + [
            name for name in made if not any(word.could_be(name) for word in script.outputs)
        ]


def _could_be(words, texts):
    if not words:
        return not texts
    first = words[0]
    if first.exact:
        return texts[:1] == [first.text] and _could_be(words[1:], texts[1:])
    return _could_be(words[1:], texts) or (bool(texts) and first.could_be(texts[0]) and _could_be(words, texts[1:]))
