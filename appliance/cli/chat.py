"""`appliance chat`."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from appliance.cli.client import call, in_org, stream
from appliance.cli.common import confirm, json_option, org_option, print_json, print_rows, say, yes_option
from appliance.errors import Unavailable
from appliance.text import inert_json

workspace_argument = click.argument("workspace", metavar="WORKSPACE", type=str.strip)
thread_option = click.option("--thread", metavar="ID", type=str.strip, help="This thread alone.")


@click.group()
def chat() -> None:
    """List, export and delete hosted chats. A workspace that has been removed is named by its id."""


@chat.command("list")
@click.argument("workspace", metavar="[WORKSPACE]", required=False, type=str.strip)
@org_option
@json_option
def list_chats(workspace: str | None, org: str | None, as_json: bool) -> None:
    """List the workspaces that have a history, or the latest 1,000 threads of one."""
    if workspace:
        path = in_org(org, "workspaces", workspace, "agent", "v1", "threads", limit="1000", include_archived="true")
        print_rows(call("GET", path), ["id", "updated_at", "model", "title"], as_json, "No threads.")
    elif as_json:
        print_json(call("GET", in_org(org, "chats")))
    else:
        rows = [
            row | {"size": f"{row['size_bytes'] / 2**20:.1f} MB", "state": "removed" if row["removed"] else "present"}
            for row in call("GET", in_org(org, "chats"))
        ]
        print_rows(rows, ["workspace", "org", "owner", "id", "state", "size", "updated"], False, "No chats.")


def _save(pieces: Iterable[bytes], output: Path) -> None:
    """Whole or not at all, and for its owner's eyes."""
    from tempfile import TemporaryDirectory

    if output.exists() and not output.is_file():
        with output.open("wb") as file:
            file.writelines(pieces)
        return
    with TemporaryDirectory(dir=output.resolve().parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.writelines(pieces)
        draft.replace(output.resolve())


@chat.command()
@workspace_argument
@thread_option
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output.")
@org_option
def export(workspace: str, thread: str | None, output: Path | None, org: str | None) -> None:
    """Write threads, turns and items as JSON lines."""
    with stream("GET", in_org(org, "chats", workspace, "export", thread=thread)) as reply:
        try:
            if output:
                _save(reply, output)
            elif sys.stdout.isatty():
                sys.stdout.buffer.writelines(inert_json(line) + b"\n" for line in b"".join(reply).splitlines())
            else:
                sys.stdout.buffer.writelines(reply)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise Unavailable(f"cannot write {output or 'the export'}: {error.strerror}") from None


@chat.command()
@workspace_argument
@thread_option
@org_option
@yes_option
def rm(workspace: str, thread: str | None, org: str | None, yes: bool) -> None:
    """Delete a workspace's threads, or one of them."""
    what = f"the thread {thread}" if thread is not None else f"every thread of {workspace}"
    confirm(f"Delete {what} for good?", yes)
    call("DELETE", in_org(org, "chats", workspace, thread=thread))
    say(f"Deleted {what}.")
