"""`appliance agent app-server`."""

import secrets
from pathlib import Path
from typing import TYPE_CHECKING

import click

from appliance import safekeeping
from appliance.cli import agent_options as options
from appliance.cli.common import say
from appliance.errors import Invalid, Unavailable

if TYPE_CHECKING:
    from appliance.agent.local import Computer

TOKEN_VARIABLE = "APPLIANCE_RUNTIME_TOKEN"


def kept_token(home: Path) -> str:
    """The same from run to run, so that clients go on after a restart."""
    file = home / "keys" / "runtime-token"
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        if not (token := safekeeping.fetch(file)):
            safekeeping.keep(file, token := secrets.token_urlsafe(32).encode())
    except OSError as error:
        raise Unavailable(f"cannot keep a token in {file}: {error.strerror}; set {TOKEN_VARIABLE}") from None
    return token.decode()


@click.command()
@click.option("--http", is_flag=True, help="Serve HTTP.")
@click.option("--stdio", is_flag=True, help="Serve JSON-RPC on standard input and output, with no listener.")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=7878, show_default=True, help="0 takes a free one.")
@click.option("--auth-token", envvar=TOKEN_VARIABLE, metavar="TOKEN", help=f"{TOKEN_VARIABLE} keeps it out of `ps`.")
@click.option("--insecure-no-auth", is_flag=True, help="Let in every program and user of this computer.")
@options.sandbox_option
@options.folder_option
def app_server(
    http: bool,
    stdio: bool,
    host: str,
    port: int,
    auth_token: str | None,
    insecure_no_auth: bool,
    sandbox: str | None,
    folder: Path,
) -> None:
    """Serve the Runtime API: threads, turns, approvals and events."""
    from appliance.agent.stopping import run_server

    if http == stdio:
        raise click.UsageError("give either --http or --stdio")
    token = (auth_token or "").strip()
    if token and insecure_no_auth:
        raise click.UsageError(f"--insecure-no-auth contradicts the token of --auth-token or {TOKEN_VARIABLE}")
    computer = options.this_computer(folder, sandbox)
    run_server(
        _serve_stdio(computer) if stdio else _serve_http(computer, host, port, None if insecure_no_auth else token)
    )


async def _serve_stdio(computer: "Computer") -> None:
    from appliance.agent.clients import stdio
    from appliance.agent.local import open_runtime
    from appliance.agent.stopping import until_stopped

    async with open_runtime(computer, "app-server") as runtime:
        await until_stopped(stdio.serve(runtime, computer))


async def _serve_http(computer: "Computer", host: str, port: int, token: str | None) -> None:
    from appliance.agent.api import serving
    from appliance.agent.api.app import application
    from appliance.agent.local import open_runtime

    with serving.listen(host, port) as listener:
        if token is None and not serving.on_loopback(listener):
            raise Invalid("--insecure-no-auth is for loopback only; leave it out, or leave out --host")
        if not serving.on_loopback(listener):
            say("Warning: this is plain HTTP, so the token crosses the network in the clear.", err=True)
        if token == "":
            token = kept_token(computer.home)
            say("`appliance agent config token` prints the token that clients need.", err=True)
        # A command that read it could answer its own approvals.
        computer.secrets.add([token or ""])
        async with open_runtime(computer, "app-server") as runtime:
            say(f"Listening on {serving.address_of(listener)}")
            await serving.serve(application(), runtime, listener, serving.by_token(token) if token else lambda _: None)
