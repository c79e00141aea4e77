"""The commands of `appliance ws` that keep work from being lost."""

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import (
    Name,
    confirm,
    json_option,
    name_argument,
    org_option,
    print_json,
    print_rows,
    say,
    yes_option,
)
from appliance.errors import Invalid
from appliance.names import parse_label
from appliance.text import show_size

label_argument = click.argument("label", type=parse_label)
removed_argument = click.argument("name", metavar="NAME|ID")


@click.command()
@name_argument
@label_argument
@click.option("--rm", "remove", is_flag=True, help="Delete the snapshot with that label.")
@org_option
@json_option
def snapshot(name: str, label: str, remove: bool, org: str | None, as_json: bool) -> None:
    """Take a snapshot of all a workspace's files, while it runs."""
    if remove:
        call("DELETE", in_org(org, "workspaces", name, "snapshots", label))
        say(f"Deleted the snapshot {label} of {name}.", err=as_json)
        return
    taken = call("POST", in_org(org, "workspaces", name, "snapshots"), {"label": label})
    if as_json:
        print_json(taken)
    else:
        say(f"Took the snapshot {label}. `appliance ws rollback {name} {label}` goes back to it.")


@click.command()
@name_argument
@org_option
@json_option
def snapshots(name: str, org: str | None, as_json: bool) -> None:
    """List a workspace's snapshots."""
    rows = call("GET", in_org(org, "workspaces", name, "snapshots"))
    print_rows(rows, ["label", "created", "automatic"], as_json, f"{name} has no snapshots.")


def _undo(name: str, kept_as: str | None) -> str:
    return f" `appliance ws rollback {name} {kept_as}` undoes that." if kept_as else ""


@click.command()
@name_argument
@label_argument
@org_option
@yes_option
def rollback(name: str, label: str, org: str | None, yes: bool) -> None:
    """Put all a workspace's files back as they were in a snapshot. Another is taken first."""
    confirm(f"Roll {name} back to {label}? Whatever runs in it ends.", yes)
    done = call("POST", in_org(org, "workspaces", name, "snapshots", label, "rollback"))
    say(f"Rolled {name} back to {label}.{_undo(name, done['kept_as'])}")


@click.command()
@name_argument
@click.option("--image", metavar="IMAGE", help="Default: the newest of the image that it has.")
@org_option
@yes_option
def update(name: str, image: str | None, org: str | None, yes: bool) -> None:
    """Move a workspace to a newer image. Its home folder stays, and a snapshot is taken first."""
    confirm(f"Update {name}? Whatever runs in it ends, and only its home folder stays.", yes)
    kept_as = call("POST", in_org(org, "workspaces", name, "update"), {"image": image})["kept_as"]
    say(f"Updated {name}.{_undo(name, kept_as)}" if kept_as else f"{name} has that image already.")


@click.command()
@name_argument
@click.option("--size", type=Name("size"), help="One of those that `appliance size list` shows.")
@click.option("--disk", metavar="SIZE", help="For admins: a larger disk, like 50G.")
@org_option
def resize(name: str, size: str | None, disk: str | None, org: str | None) -> None:
    """Give a workspace another size, or grow its disk."""
    if size is None and disk is None:
        raise Invalid("give --size, --disk or both")
    now = call("PUT", in_org(org, "workspaces", name, "size"), {"size": size, "disk": disk})["size"]
    later = f" From its next start it has {now['cpus']:g} CPUs and {show_size(now['memory_bytes'])} of memory."
    say(f"{name} has a disk of {show_size(now['disk_bytes'])}.{later if size else ''}")


@click.command()
@name_argument
@click.option("--purge", is_flag=True, help="For admins: delete its files at once.")
@org_option
@yes_option
def rm(name: str, purge: bool, org: str | None, yes: bool) -> None:
    """Remove a workspace. It can be restored for seven days."""
    found = call("GET", in_org(org, "workspaces", name))
    org = found["org"]
    if warning := call("POST", in_org(org, "workspaces", name, "unpushed"))["warning"]:
        say(f"Warning: {warning}", err=True)
    confirm(f"Remove {name} of {org}? Its files are {'deleted for good' if purge else 'kept for seven days'}.", yes)
    # The name may have passed to another workspace while the question waited.
    call("DELETE", in_org(org, "workspaces", name, purge="true" if purge else None, id=found["id"]))
    say(f"Removed {name}." + ("" if purge else f" For seven days, `appliance ws restore {name}` brings it back."))


@click.command()
@org_option
@json_option
def removed(org: str | None, as_json: bool) -> None:
    """List the removed workspaces that can still be restored."""
    rows = call("GET", in_org(org, "removed-workspaces"))
    rows = rows if as_json else [row | {"disk": row["disk_bytes"] and show_size(row["disk_bytes"])} for row in rows]
    print_rows(rows, ["name", "org", "owner", "disk", "expires", "id"], as_json, "No removed workspace is kept.")


@click.command()
@removed_argument
@click.option("--as", "new_name", type=Name("workspace"), metavar="NAME", help="If its own name has been taken.")
@org_option
def restore(name: str, new_name: str | None, org: str | None) -> None:
    """Bring back a removed workspace, with its files and snapshots."""
    name = call("POST", in_org(org, "removed-workspaces", name, "restore"), {"name": new_name})["name"]
    say(f"Restored {name}. Open it with `appliance ws shell {name}`.")


@click.command()
@click.argument("name", metavar="[NAME|ID]", required=False)
@org_option
@yes_option
def purge(name: str | None, org: str | None, yes: bool) -> None:
    """Delete removed workspaces for good, to free space. With no name, all of them."""
    every = call("GET", in_org(org, "removed-workspaces"))
    rows = [row for row in every if name is None or name.strip().lower() in (row["name"], row["id"])]
    if name is not None and not rows:
        raise Invalid(f"no removed workspace named {name[:80]!r} is kept; see `appliance ws removed`")
    if name is not None and len({row["org"] for row in rows}) > 1:
        raise Invalid(f"several organisations have removed a workspace named {name}; choose one with --org")
    if rows:
        named = ", ".join(f"{row['org']}/{row['name']}" for row in rows[:10]) + (" and more" if rows[10:] else "")
        confirm(f"Delete {named} for good?", yes)
    for row in rows:
        call("DELETE", in_org(row["org"], "removed-workspaces", row["id"]))
    say(f"Purged {len(rows)} removed workspace{'s' * (len(rows) != 1)}.")


COMMANDS = [snapshot, snapshots, rollback, update, resize, rm, removed, restore, purge]
