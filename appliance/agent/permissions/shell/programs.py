"""The programs that are known to run another, with their options as getopt writes them."""

from typing import NamedTuple


class Usage(NamedTuple):
    short: str = ""
    long: str = ""
    operands: int = 0
    """How many come before the command."""


WRAPPERS = {
    "builtin": Usage(), "busybox": Usage(), "nohup": Usage(), "unbuffer": Usage("p"),
    "caffeinate": Usage("dimsut:w:"),
    "chroot": Usage("", "userspec= groups= skip-chdir", 1),
    "chrt": Usage("abdfiorR", "", 1),
    "command": Usage("pvV"),
    "doas": Usage("nu:"),
    "env": Usage("i0vu:C:", "ignore-environment null unset= chdir="),
    "exec": Usage("cla:"),
    "flock": Usage("sxnuoFw:E:", "shared exclusive nonblock close timeout=", 1),
    "ionice": Usage("tc:n:", "class= classdata="),
    "nice": Usage("0123456789n:", "adjustment="),
    "setsid": Usage("cfw", "ctty fork wait"),
    "stdbuf": Usage("i:o:e:", "input= output= error="),
    "sudo": Usage("AbEHknPSu:g:p:C:D:", "user= group= preserve-env non-interactive set-home stdin chdir="),
    "taskset": Usage("ac", "cpu-list", 1),
    "time": Usage("aplqvf:o:", "portability verbose format= output="),
    "timeout": Usage("fpvk:s:", "foreground preserve-status verbose kill-after= signal=", 1),
    "xargs": Usage(
        "0ioprtxa:d:E:I:J:L:n:P:s:",
        "null no-run-if-empty verbose arg-file= delimiter= max-args= max-procs= max-chars=",
    ),
}  # fmt: skip
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "rbash", "fish", "csh", "tcsh"}
RUNNERS = {
    "npx",
    "bunx",
    "uvx",
    "strace",
    "ltrace",
    "valgrind",
    "xvfb-run",
    "fakeroot",
    "unshare",
    "nsenter",
    "pkexec",
}
RUNNING_VERBS = {
    **dict.fromkeys(("uv", "poetry", "pipenv", "pipx", "pdm", "hatch", "conda"), ("run",)),
    **dict.fromkeys(("bundle", "npm", "pnpm", "yarn"), ("exec", "dlx")),
}
