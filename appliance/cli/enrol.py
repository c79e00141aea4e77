"""`appliance enrol` and `appliance unenrol`."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from appliance import __version__, safekeeping
from appliance.cli import sign_in
from appliance.cli.common import Name, confirm, say, yes_option
from appliance.cli.dialling import Untrusted, dial
from appliance.cli.exchange import ask, exchange
from appliance.cli.pinning import confirmed
from appliance.enrol import identity, minding
from appliance.enrol.autostart import starter
from appliance.enrol.code import Code, parse_code
from appliance.enrol.home import Enrolment, Home, Running
from appliance.enrol.ports import remove_gh_socket
from appliance.errors import ApplianceError, Conflict, Unauthenticated, Unavailable

NOTICE = """\
This enrols this computer at {origin}. Your organisation's admins and auditors will see:

  - its name ({name}), system, version and network address, and when it is in contact
  - for what you start with `appliance run`, and nothing else:
      each git, gh and model call, as from a workspace. The appliance carries these, checks and labels
      your pushes, and records the repository or model and the cost, but no prompt or answer
      the host, port, time and size of each other connection, but never its path or content

Nothing is recorded of your other programs, and nothing is blocked. A small agent starts when you sign in.
It only dials out, and the appliance can run nothing here. `appliance unenrol` removes all of it.
"""


def _asked_code() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Code", hide_input=True, err=True))
    # A code is ASCII, so this reads it from UTF-16 too.
    return sys.stdin.buffer.read(1000).decode("ascii", "ignore")


def _trusted(origin: str, code: Code) -> sign_in.SignIn:
    try:
        if code.fingerprint:
            return confirmed(origin, code.fingerprint)
        to = sign_in.SignIn(origin, ca=sign_in.given_ca() or sign_in.known(origin).get("ca", ""))
        dial(to).close()
    except Untrusted:
        raise Untrusted(
            f"the certificate of {origin} is not from the CA that this code names, so the code was not sent. "
            "Check the address; otherwise someone may be in between, such as a proxy that opens TLS"
            if code.fingerprint
            else f"this computer does not trust the certificate of {origin}, so the code was not sent; "
            "check the address, or name its CA's file in APPLIANCE_CA"
        ) from None
    return to


def _clear(home: Home, made: list[str]) -> None:
    starter(home).remove()
    if running := home.read(Running):
        remove_gh_socket(Path(running.gh_socket))
    for secret in (home.key, home.network):
        safekeeping.forget(secret)
    if home.folder.exists():
        minding.remove_folder(home)
    for folder in sorted(made, key=len, reverse=True):
        with suppress(OSError):
            Path(folder).rmdir()


def _trade(home: Home, to: sign_in.SignIn, code: Code, name: str) -> dict[str, str]:
    folders = (each for folder in (home.folder, starter(home).folder) for each in (folder, *folder.parents))
    made = sorted({str(each) for each in folders if not each.exists()})
    try:
        # The key first: if it cannot be kept, the code is not spent.
        said = {"public_key": identity.make_key(home).hex(), "system": identity.system(), "version": __version__}
        enrolled: dict[str, str] = ask(to, "POST", "computers", said | {"secret": code.secret, "name": name})
        home.write(Enrolment(to.origin, to.ca, enrolled["id"], enrolled["name"], made))
    except BaseException:
        with suppress(OSError):
            _clear(home, made)
        raise
    return enrolled


@click.command()
@click.argument("url")
@click.argument("code", required=False)
@click.option("--name", type=Name("computer"), help="What the console calls it. Default: its host name.")
@yes_option
def enrol(url: str, code: str | None, name: str | None, yes: bool) -> None:
    """Enrol this computer with a CODE from the console or `appliance computer code`. It needs no administrator.

    Left out, the code is asked for, which keeps it from the computer's other users.
    """
    home, origin, name = Home(), sign_in.parse_origin(url), name or identity.own_name()
    if home.path_of(Enrolment).exists():
        raise Conflict(f"this computer is enrolled at {home.enrolment().origin}; run `appliance unenrol` first")
    parsed = parse_code(_asked_code() if code is None else code)
    to = _trusted(origin, parsed)
    say(NOTICE.format(origin=origin, name=name))
    confirm("Enrol this computer?", yes)
    try:
        enrolled = _trade(home, to, parsed, name)
        say(f"Enrolled as {enrolled['name']} ({enrolled['id']}), for {enrolled['owner']} in {enrolled['org']}.")
        home.remember_network()
        if not starter(home).install():
            say(f"The system did not take {starter(home).kind}, so `appliance run` starts the agent when it is needed.")
        standing = minding.ensure(home)[1]
    except OSError as error:
        raise Unavailable(f"cannot write to {error.filename or home.folder}: {error.strerror}") from None
    if standing.trouble:
        say(f"The agent is not connected yet, and keeps trying: {standing.trouble}.")
    say("Start a shell, an editor or a coding agent with `appliance run -- COMMAND`.")


def _take_leave(home: Home, enrolment: Enrolment, unsent: int) -> None:
    to, path = enrolment.appliance, f"computers/{enrolment.id}?unsent={unsent}"
    try:
        home.remember_network()
        home.use_network()
        try:
            proof = identity.proof(enrolment, identity.load_key(home))
        except Unauthenticated:
            say("The appliance had revoked it already.")
            return
        exchange(dial(to), to, "DELETE", path, headers=proof, seconds=identity.ANSWER_SECONDS).close()
    except ApplianceError as error:
        say(f"The appliance was not told: {error}.", err=True)
        say(f"Its key is now gone. Take it off the list with `appliance computer revoke {enrolment.id}`.", err=True)


@click.command()
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
def unenrol() -> None:
    """Revoke this computer, and remove its agent, its key and its settings. What you have cloned stays."""
    home = Home()
    if not home.folder.exists():
        starter(home).remove()
        say("This computer is not enrolled.")
        return
    enrolment = home.read(Enrolment)
    try:
        unsent = minding.drain(home) if enrolment else minding.stop(home)
        if enrolment:
            _take_leave(home, enrolment, unsent)
        _clear(home, enrolment.made if enrolment else [])
    except OSError as error:
        raise Unavailable(f"cannot remove {error.filename or home.folder}: {error.strerror}") from None
    say("This computer is unenrolled.")
