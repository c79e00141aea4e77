"""`appliance github`."""

from typing import Any

import click

from appliance.cli.client import call, quoted
from appliance.cli.common import inert, json_option, print_json, print_rows, read_text, say
from appliance.errors import Invalid
from appliance.git.names import GITHUB, parse_git_host
from appliance.names import LARGEST_CREDENTIAL

host_option = click.option("--host", default=GITHUB, show_default=True, help="For GitHub Enterprise, its name.")


@click.group()
def github() -> None:
    """Connect the GitHub App that the git broker acts as."""


def _print_app(app: dict[str, Any]) -> None:
    say(inert(f"{app['host']}: App {app['app_id']}, {app['name'] or 'not reached'}"))
    if app["problem"]:
        say(inert(f"Problem: {app['problem']}"))
    if app["install_url"]:
        print_rows(
            app["installations"], ["owner", "repositories", "org", "problem"], False, "It is installed nowhere yet."
        )
        say(inert(f"Install it on an owner at {app['install_url']}"))
        say("Then give that owner to an organisation with `appliance repo bind OWNER`.")


@github.command()
@host_option
@click.option("--app-id", type=click.IntRange(1), help="Use this existing App.")
@click.option("--key", metavar="FILE", help="Its private key, or - for standard input.")
@click.option("--owner", help="The GitHub organisation that is to own a new App. Default: your own account.")
@click.option("--public", is_flag=True, help="Let other accounts than its owner install the new App.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Where your browser reaches this command.")
@json_option
def connect(
    host: str, app_id: int | None, key: str | None, owner: str | None, public: bool, port: int, as_json: bool
) -> None:
    """Create the App in your browser, or with --app-id and --key take an existing one. It needs no webhook."""
    host = parse_git_host(host)
    if (app_id is None) != (key is None):
        raise Invalid("--app-id and --key go together")
    if key is None:
        from appliance.cli.manifest import obtain_code

        # So that a missing appliance shows before an App is made for it.
        call("GET", "orgs")
        body: dict[str, Any] = {"code": obtain_code(host, owner, public, port)}
    elif "PRIVATE KEY" in key:
        raise Invalid("--key takes the name of a file, since a command line shows in history and `ps`")
    else:
        body = {"app_id": app_id, "key": read_text(key, LARGEST_CREDENTIAL)}
    (print_json if as_json else _print_app)(call("PUT", f"github/{quoted(host)}", body))


@github.command()
@json_option
def status(as_json: bool) -> None:
    """Ask GitHub where each App is installed, and with what permissions."""
    apps = call("GET", "github")
    if as_json:
        print_json(apps)
    elif not apps:
        say("No App is connected. Connect one with `appliance github connect`.")
    for app in [] if as_json else apps:
        _print_app(app)


@github.command()
@host_option
def disconnect(host: str) -> None:
    """Forget the App's key. The App stays on GitHub."""
    call("DELETE", f"github/{quoted(parse_git_host(host))}")
    say(f"Disconnected {parse_git_host(host)}.")
