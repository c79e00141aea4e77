"""Run on a laptop: uses ssh from a terminal, as a person does, and prints what was shown."""

import os
import pty
import sys
import termios

pid, terminal = pty.fork()
if not pid:
    termios.tcsetwinsize(0, (30, 100))
    os.execvpe("ssh", ["ssh", sys.argv[1]], os.environ | {"TERM": "vt220"})
shown = b""


def typed(keys, wanted):
    global shown
    os.write(terminal, keys)
    start = len(shown)
    while wanted not in shown[start:]:
        shown += os.read(terminal, 4096)


typed(b"", b"$ ")
typed(b"echo $TERM $(stty size) $(shopt -q login_shell && echo log''in)\n", b"login")
typed(b'sh -c \'trap "stty size" WINCH; echo wait""ing; while sleep 0.1; do :; done\'\n', b"waiting")
termios.tcsetwinsize(terminal, (50, 132))
typed(b"", b"50 132")
typed(b"\x03", b"$ ")
typed(b"sleep 600 & exit 7\n", b"closed")
print(shown.decode(), "status", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
