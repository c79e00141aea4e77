"""The shell script that does a transfer's work in the workspace. Nothing that it says is trusted."""

import os
import select
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Self

from appliance.errors import ApplianceError, Conflict, Forbidden, Invalid, NotFound
from appliance.images.description import TAR_INSIDE
from appliance.text import inert
from appliance.wire import hostd
from appliance.wire.commands import READ_BYTES, Command

WAIT_SECONDS = 0.25
_KEPT_BYTES = 8192
_ERRORS = {64: Invalid, 66: NotFound, 77: Forbidden}

# An image's own tar may be busybox's, or missing.
_COMMON = (
    f"tar={TAR_INSIDE}"
    + r"""
fail() { printf '%s\n' "$2" >&2; exit "$1"; }
case $1 in '~' | '~/'*) path=$HOME${1#?} ;; /*) path=$1 ;; *) path=$PWD/$1 ;; esac
"""
)

# Says `KIND SIZE MODE PATH` and a NUL, and then the content.
READ = rf"""{_COMMON}
[ -e "$path" ] || fail 66 "there is no $path"
[ -r "$path" ] || fail 77 "the workspace's user may not read $path"
if [ -d "$path" ]; then
    cd "$path" || exit 77
    printf 'folder 0 %s %s\0' "$(stat -c %a .)" "$PWD"
    exec $tar --create --file - --format gnu --hard-dereference --blocking-factor 128 --warning no-file-ignored .
fi
[ -f "$path" ] || fail 64 "$path is neither a file nor a folder"
exec <"$path"
set -- $(stat -L -c '%s %a' /dev/stdin)
printf 'file %s %s %s\0' "$1" "$2" "$path"
exec cat
"""

# Takes PATH KIND NAME MODE. Says where the copy will be, fills a draft, and says so. The end of its input may mean
# that control has died, so only USR1 puts the draft in place.
WRITE = rf"""{_COMMON}
kind=$2 mode=$4
if [ -d "$path" ]; then
    [ -n "$3" ] || [ "$kind" = folder ] || fail 64 "$path is a folder; name the file too"
    path=${{path%/}}/${{3:-.}}
fi
case $kind$path in file*/ | file*/.) fail 66 "there is no folder $path" ;; esac
resolved=$(readlink -f "$path" && echo .) || fail 66 "there is no folder $(dirname "$path")"
path=${{resolved%??}} beside=${{resolved%/*}}/
if [ -d "$path" ]; then
    [ "$kind" = folder ] || fail 64 "$path is a folder, which a file cannot replace"
    beside=$path/
elif [ -e "$path" ]; then
    [ "$kind" = file ] && [ -f "$path" ] || fail 64 "$path is there already, and is not a $kind"
    [ -w "$path" ] || fail 77 "the workspace's user may not write to $path"
fi
[ -w "$beside" ] || fail 77 "the workspace's user may not write to $beside"
trap 'trap "" HUP TERM PIPE; rm -rf "$drafts"' EXIT
trap 'exit 1' HUP TERM PIPE
drafts=$(mktemp -d "$beside.appliance-upload.XXXXXXXX") || exit
draft=$drafts/draft
printf '%s\0' "$path"
if [ "$kind" = file ]; then
    cat >"$draft" || exit
else
    mkdir "$draft" && $tar --extract --file - --directory "$draft" --touch --ignore-zeros || exit
fi
# A merge is many steps, so what would stop it half-way is looked for first.
if [ -d "$path" ]; then
    (cd "$draft" && find . -mindepth 1 -exec sh -c '
        is_folder() {{ [ -d "$1" ] && [ ! -L "$1" ]; }}
        for new; do
            old=$0${{new#.}} why=
            if is_folder "$new" && is_folder "$old"; then continue; fi
            if is_folder "$old" || {{ is_folder "$new" && {{ [ -e "$old" ] || [ -L "$old" ]; }}; }}; then
                why="is a folder on one side, and a file or link on the other"
            elif [ -d "${{old%/*}}" ] && [ ! -w "${{old%/*}}" ]; then
                why="is in a folder that may not be written to"
            fi
            [ -z "$why" ] || {{ printf "%s %s; nothing was changed\n" "$old" "$why" >&2; exit 1; }}
        done' "$path" {{}} +) || exit 64
fi
place() {{
    trap '' HUP TERM PIPE
    if [ -d "$path" ]; then
        sync -f "$draft" && cp -RPlf "$draft/." "$path"
    elif [ -e "$path" ]; then
        chmod "$(stat -c %a "$path")" "$draft" && sync "$draft" && mv -fT "$draft" "$path"
    else
        chmod "$(printf %o $((0$mode & ~$(umask))))" "$draft" && mv -fT "$draft" "$path"
    fi
    exit $?
}}
trap place USR1
sleep 60 >/dev/null 2>&1 &
printf 'drafted\0'
wait
exit 1
"""


class Script:
    """No wait here is longer than WAIT_SECONDS without a call of `still`, which raises to end the transfer."""

    def __init__(self, request: hostd.Exec, still: Callable[[bool], None]) -> None:
        self._command = Command(request)
        self._still = still
        self._said = self._held = b""
        if not self._command.streams:
            with self._command:
                raise Conflict(f"the workspace cannot run sh: {inert(self._command.follow([]).problem)}")
        self._stdin, self._stdout, self._stderr = self._command.streams
        self._hearing = True
        os.set_blocking(self._stdin, False)

    def _wait(self, descriptor: int, event: int) -> None:
        while True:
            poller = select.poll()
            poller.register(descriptor, event)
            if self._hearing:
                poller.register(self._stderr, select.POLLIN)
            ready = dict(poller.poll(1000 * WAIT_SECONDS))
            self._still(descriptor in ready)
            if self._stderr in ready:
                self._hearing = self._hear(os.read(self._stderr, READ_BYTES))
            if descriptor in ready:
                return

    def _hear(self, said: bytes) -> bool:
        self._said = (self._said + said)[-_KEPT_BYTES:]
        return bool(said)

    def _read(self) -> bytes:
        self._wait(self._stdout, select.POLLIN)
        return os.read(self._stdout, READ_BYTES)

    def statement(self) -> str:
        while b"\0" not in self._held[:_KEPT_BYTES]:
            if len(self._held) >= _KEPT_BYTES:
                raise Conflict("the workspace's sh does not behave as sh does")
            if not (piece := self._read()):
                raise self._failure(self._status())
            self._held += piece
        statement, _, self._held = self._held.partition(b"\0")
        return statement.decode(errors="backslashreplace")

    def output(self) -> Iterator[bytes]:
        yield self._held
        yield from iter(self._read, b"")
        self.finish()

    def feed(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            unwritten = memoryview(piece)
            while unwritten:
                self._wait(self._stdin, select.POLLOUT)
                try:
                    with suppress(BlockingIOError):
                        while unwritten:
                            unwritten = unwritten[os.write(self._stdin, unwritten) :]
                except BrokenPipeError:
                    raise self._failure(self._status()) from None
        self._end_input()

    def _end_input(self) -> None:
        if self._stdin >= 0:
            os.close(self._stdin)
            self._stdin = -1

    def place(self) -> None:
        self._command.signal(signal.SIGUSR1)
        if status := self._status():
            raise self._failure(status)

    def _status(self) -> int:
        return self._command.follow([lambda _: self._still(False), self._hear], still=lambda: self._still(False)).status

    def finish(self) -> None:
        status = self._status()
        # tar's 1 is for a file that changed meanwhile. That is only harm if it shrank, which tar pads with zeros.
        if status and not (status == 1 and b"tar: " in self._said and b"File shrank" not in self._said):
            raise self._failure(status)

    def _failure(self, status: int) -> ApplianceError:
        said = "; ".join(self._said.decode(errors="replace").strip().splitlines()[-4:])
        return _ERRORS.get(status, Conflict)(
            inert(said)[:1000] or f"the copy ended with status {status} in the workspace"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """hostd hangs up a script that still runs, which removes its draft."""
        self._command.__exit__()
        self._end_input()
