"""Finding work that exists only in a workspace. git runs inside, as the workspace's user, and is not believed far."""

import signal
from contextlib import suppress
from dataclasses import dataclass

from appliance.errors import ApplianceError, Conflict
from appliance.text import inert
from appliance.wire import hostd
from appliance.wire.commands import Command
from daemons.control.directory import Actor, Workspace
from daemons.control.workspaces import Workspaces

SEARCH_SECONDS = 20
_LARGEST_ANSWER = 1 << 20

# Prints `FILES COMMITS STASHES PATH` and a NUL for each repository, with a dash for what git cannot tell.
# find's status is 1 for a folder that it cannot read, and more if it is missing or was killed.
_SEARCH = r"""
export GIT_OPTIONAL_LOCKS=0
find "$HOME" / /usr/src /usr/local/src -xdev \( -path /usr -o -path /var/lib -o -name node_modules -o -name .cache \
    -o -name .cargo -o -path "$HOME/.local/share/containers" \) -prune -o -name .git -prune -exec sh -c '
    ask() { git -c safe.directory="*" -c core.fsmonitor=false -C "$folder" "$@" 2>/dev/null; }
    for found; do
        folder=${found%.git}
        if files=$(ask status --porcelain --untracked-files=all); then
            head=$(ask rev-parse --verify --quiet HEAD)
            printf "%s %s %s" "$(printf %s "$files" | grep -c "")" \
                "$(ask rev-list --count --branches $head --not --remotes || echo -)" "$(ask stash list | grep -c "")"
        else
            printf "%s" "- - -"
        fi
        printf " %s\0" "${folder%/}"
    done' sh {} + 2>/dev/null
[ $? -le 1 ] && printf end
"""


@dataclass(frozen=True)
class Unpushed:
    path: str
    what: str


def read_findings(output: bytes) -> list[Unpushed]:
    *records, last = output.decode(errors="replace").split("\0")
    if last != "end":
        raise Conflict("the search did not finish")
    found = []
    for record in dict.fromkeys(records):
        *counts, path = record.split(" ", 3)
        if len(counts) < 3 or not all(count.isascii() and count.isdigit() and len(count) < 12 for count in counts):
            what = "git cannot read it"
        else:
            kinds = zip(map(int, counts), ("uncommitted file", "unpushed commit", "stashed change"), strict=True)
            what = ", ".join(f"{count} {kind}{'s' * (count > 1)}" for count, kind in kinds if count)
        if what:
            found.append(Unpushed(inert(path[:300]), what))
    return found


def find_unpushed(workspaces: Workspaces, actor: Actor, workspace: Workspace) -> list[Unpushed]:
    """A stopped workspace is started for this, and stopped again."""
    with workspaces.held(workspace) as workspace:
        if workspace.state == "stopped":
            try:
                return _search(actor, workspaces.start(actor, workspace))
            finally:
                with suppress(ApplianceError):
                    workspaces.stop(actor, workspace, "it was started only to look for unpushed work")
    return _search(actor, workspace)


def _search(actor: Actor, workspace: Workspace) -> list[Unpushed]:
    output = bytearray()

    def keep(data: bytes) -> None:
        output.extend(data[: _LARGEST_ANSWER - len(output)])

    with Command(hostd.Exec(workspace.id, actor.name, ["sh", "-c", _SEARCH])) as command:
        command.feed([])
        try:
            command.follow([keep, lambda _: None], SEARCH_SECONDS)
        except TimeoutError:
            command.signal(signal.SIGKILL)
            raise Conflict(f"the search took over {SEARCH_SECONDS} seconds") from None
    return read_findings(bytes(output))
