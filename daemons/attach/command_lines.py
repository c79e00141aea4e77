"""Reading an `exec` request's command: whether it transfers files, and how it appears on the record."""

import re
from itertools import groupby

from appliance import paths

TRANSFERS = ("sftp", "scp", "rsync")
LONGEST = 100_000
LONGEST_RECORDED = 1000
MASK = "***"

_WORD_BREAKS = re.compile(r"[\s;&|()`]+")
_QUOTING = str.maketrans("", "", "'\"\\")
_SCP_SERVER = re.compile(r"-[dpqrv]*[tf][dpqrv]*")

_VALUE = r"""(?:"(?:\\.|[^"])*"?|'[^']*'?|\$\([^)]*\)?|\\.|[^\s;&|'"])+"""
_FED = r"(?=\|(?!\|)|>(?!&))"
_TELLING = r"(?:pass|pwd|secret|token|key|auth|credential|cookie)"
_WORST_ENDING = "'\"|"
"""What is cut off a long line may close a quote and feed a pipe."""
# The first group is kept.
_SECRETS = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        r"(\A[^\n]*\n).+",
        r"(<<<).+",
        r"(://)[^/\s]*(?=@)",
        r"(://[^/\s:]*:)(?!\d+/)\S*(?=@)",
        rf"(\w=){_VALUE}",
        r"""(\b(?:bearer|basic|token)\s+)(?!--|<<<)[^\s'"]+""",
        rf"""({_TELLING}[\w-]{{0,40}}["']?:\s*)(?:"[^"]*"|[^'"]+)""",
        rf"((?:(?<!\S)-[\w-]{{0,40}}{_TELLING}[\w-]{{0,40}}|(?<!\S)(?:password|secret|-u|--user))\s+)(?!--){_VALUE}",
        rf"((?<!\S)(?:--proxy-user|\w{{1,40}}_(?:key|token|secret|password))\s+)(?!--){_VALUE}",
        rf"((?<!\S)-[a-z]{{0,8}}u\s*[^\s:]*:){_VALUE}",
        rf"(\b(?:sshpass|mysql\w*|mariadb|login|redis-cli)\b[^;&|]{{0,200}}?\s-[pa]\s*){_VALUE}",
        # A quote may belong to echo's words, or to a command around it.
        rf"(\b(?:echo|printf)\s)[^;&|>]+{_FED}",
        rf"""(\b(?:echo|printf)\s)(?:"(?:\\.|[^"])*+"|'[^']*'|\\.|2>&1|[^;&|>])++{_FED}""",
        r"(?<![\w+-])()(?=[\w+-]*[0-9])[\w+-]{20,}",
        r"(?<![\w-])()(?:sk-|gh[opsur]_|github_pat_|glpat-|xox.-|apl_|AIza|AKIA)[\w.-]+",
    )
]


def kind_of(line: str) -> str:
    """The far end of a transfer is told by its program and options, however it is spelt or wrapped."""
    words = _WORD_BREAKS.split(line[:LONGEST].translate(_QUOTING))
    programs = {word.rpartition("/")[2] for word in words}
    if "sftp-server" in programs:
        return "sftp"
    if "scp" in programs and any(map(_SCP_SERVER.fullmatch, words)):
        return "scp"
    return "rsync" if "rsync" in programs and "--server" in words else "exec"


def with_our_scp(line: str) -> str:
    """The image may have none."""
    return f"{paths.SSH_TOOLS_INSIDE}/{line}" if line.startswith("scp ") and kind_of(line) == "scp" else line


def problem_with(line: str) -> str | None:
    try:
        if len(line.encode()) <= LONGEST and "\0" not in line:
            return None
    except UnicodeEncodeError:
        pass
    return f"a command is UTF-8 text of up to {LONGEST} bytes, with no NUL"


def masked(line: str) -> str:
    """Its first line, less the places where people put secrets and the words that look like one."""
    # A secret that is cut off may no longer look like one, so the last word goes whole.
    cut = len(line) > LONGEST_RECORDED
    shown = line[:LONGEST_RECORDED].rpartition(" ")[0] if cut else line
    # All are found before any is replaced, which could take away the quote that another is known by.
    searched = shown + _WORST_ENDING * cut
    hidden = {
        at for pattern in _SECRETS for found in pattern.finditer(searched) for at in range(found.end(1), found.end())
    }
    runs = groupby(enumerate(shown), lambda each: each[0] in hidden)
    return "".join(MASK if secret else "".join(letter for _, letter in run) for secret, run in runs) + " ..." * cut
