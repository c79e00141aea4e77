"""`appliance image`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from appliance.cli.client import call, in_org, quoted, stream
from appliance.cli.common import (
    Name,
    json_option,
    org_option,
    print_json,
    print_rows,
    read_text,
    say,
)
from appliance.cli.copying import watched
from appliance.cli.jobs import follow, follow_or_cancel
from appliance.errors import Conflict, Invalid, NotFound
from appliance.images.dockerfile import SENT_AS
from appliance.transfer.packing import read_file

name_argument = click.argument("name", type=Name("image"))
user_option = click.option("--user", help="Whom workspaces run as, in place of the image's own user.")
_ARCHIVES = (".tar", ".gz", ".tgz", ".xz", ".bz2", ".oci")


@click.group()
def image() -> None:
    """Import and build the images that workspaces start from."""


def _upload(path: str, body: Iterable[bytes]) -> Any:
    try:
        with stream("PUT", path, watched(body), {"Content-Type": "application/octet-stream"}, None) as reply:
            return reply.json()
    except OSError as error:
        raise Invalid(f"cannot read {error.filename}: {error.strerror}") from None


def _finish(job: dict[str, Any], as_json: bool) -> None:
    name = job["subject"]
    if problem := follow_or_cancel(job):
        raise Conflict(f"{name} could not be made: {problem}")
    if as_json:
        print_json(next((each for each in call("GET", in_org(job["org"], "images")) if each["name"] == name), None))
    else:
        say(f"Made {name} in {job['org']}. Use it with `appliance ws create NAME --image {name}`.")


@image.command("import")
@name_argument
@click.argument("source")
@user_option
@click.option("--username", help="For a private registry. Its password or token is read from standard input.")
@org_option
@json_option
def import_image(
    name: str, source: str, user: str | None, username: str | None, org: str | None, as_json: bool
) -> None:
    """Import an image. SOURCE is a registry reference, or an OCI or `docker save` archive (- for standard input).

    \b
    appliance image import tools registry.example.com/team/tools:1.4
    appliance image import tools tools.tar
    """
    file = source.removeprefix("oci-archive:").removeprefix("docker-archive:")
    if file != source or file == "-" or file.endswith(_ARCHIVES) or file.startswith((".", "/")) or Path(file).is_file():
        if file != "-" and (Path(file).is_dir() or not Path(file).exists()):
            raise Invalid(f"there is no file {file}; an archive is one file, as `docker save` writes it")
        body = iter(lambda: sys.stdin.buffer.read(1 << 18), b"") if file == "-" else read_file(Path(file))
        _finish(_upload(in_org(org, "images", name, "archive", user=user), body), as_json)
        return
    pull = {"name": name, "reference": source, "user": user, "username": username}
    if username:
        typed = sys.stdin.isatty()
        secret = click.prompt("Password or token", hide_input=True, err=True) if typed else read_text("-", 16000)
        pull["password"] = secret.strip()
    _finish(call("POST", in_org(org, "images", "pulls"), pull), as_json)


@image.command()
@name_argument
@click.argument("context", default=".", type=click.Path(exists=True, path_type=Path))
@click.option("--file", "-f", type=click.Path(path_type=Path), help="The Dockerfile. Default: the one in CONTEXT.")
@click.option("--build-arg", "arguments", multiple=True, metavar="NAME=VALUE", help="Set an ARG.")
@click.option("--target", metavar="STAGE", help="Stop at this stage.")
@user_option
@org_option
@json_option
def build(
    name: str,
    context: Path,
    file: Path | None,
    arguments: tuple[str, ...],
    target: str | None,
    user: str | None,
    org: str | None,
    as_json: bool,
) -> None:
    """Build an image from a Dockerfile, under your egress policy. CONTEXT is a folder, or a Dockerfile in one."""
    from appliance.images.context import pack

    folder, file = (context, file) if context.is_dir() else (context.parent, file or context)
    file = file or next(filter(Path.is_file, [folder / "Dockerfile", folder / "Containerfile"]), folder / "Dockerfile")
    body = pack(folder, file, lambda why: say(f"Skipped: {why}", err=True))
    path = in_org(org, "images", name, "context", file=SENT_AS, target=target, user=user)
    _finish(_upload(path + "".join(f"&argument={quoted(each)}" for each in arguments), body), as_json)


@image.command("list")
@org_option
@json_option
def list_images(org: str | None, as_json: bool) -> None:
    """List images, and the builds that dev containers left."""
    rows = call("GET", in_org(org, "images"))
    for row in () if as_json else rows:
        row.update(digest=row["digest"][:12], size=row["size"] and f"{row['size'] / 1e6:,.0f} MB")
    print_rows(rows, ["name", "org", "digest", "size", "user", "workspaces", "source"], as_json, "No images.")


@image.command()
@name_argument
@org_option
def log(name: str, org: str | None) -> None:
    """Show the log of an image's latest import or build."""
    jobs = [job for job in call("GET", in_org(org, "jobs")) if job["subject"] == name]
    if not jobs:
        raise NotFound(f"there is no recent import or build of {name} whose log you may read")
    if problem := follow(jobs[-1], err=False):
        say(f"Failed: {problem}")


@image.command()
@click.argument("name", metavar="NAME|DIGEST")
@org_option
@click.option("--yes", "-y", is_flag=True, expose_value=False, help="Accepted from habit. Nothing is asked.")
def rm(name: str, org: str | None) -> None:
    """Remove an image. Workspaces that use it go on working."""
    freed = call("DELETE", in_org(org, "images", name))["freed"]
    say(f"Removed {name}." + ("" if freed else " Its files stay until no workspace or snapshot uses them."))
