"""`appliance label`."""

import subprocess

import click
import msgspec

from appliance.cli.common import inert, json_option, print_columns, print_json
from appliance.cli.keys import key_option, keyring
from appliance.errors import Invalid, NotFound, Unavailable
from appliance.git import label as labels
from appliance.git.label import LABEL_REF, Push
from appliance.names import place_of_work


@click.group()
def label() -> None:
    """Check the signed labels that say where commits came from."""


def _git(*arguments: str) -> bytes | None:
    try:
        done = subprocess.run(["git", "--no-replace-objects", *arguments], capture_output=True, check=False)
    except FileNotFoundError:
        raise Unavailable("git is not installed") from None
    if done.returncode == 128:
        raise Invalid(inert(done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: ")))
    return None if done.returncode else done.stdout


def _rows(commit: str, push: Push) -> list[tuple[str, str]]:
    gate = push.gate
    since = f"since {push.models_since:%Y-%m-%d %H:%M:%S} UTC" if push.models_since else "since it was created"
    checks = ", ".join(f"{name} {result}" for name, result in gate.checks.items())
    kind, name = place_of_work(push.workspace.name)
    return [
        ("push", f"{push.push}, {push.time:%Y-%m-%d %H:%M:%S} UTC, to {push.repository}"),
        ("commit", "brought by this push" if commit in push.commits else "already upstream; a ref moved to or from it"),
        ("member", f"{push.member.name if push.member else 'the operator'}, of {push.organisation.name}"),
        (kind, f"{name} ({push.workspace.id})"),
        ("refs", ", ".join(ref.name + ("" if ref.new else " (deleted)") for ref in push.refs) or "in the record"),
        ("models", "not known" if push.models is None else f"{', '.join(push.models) or 'none'} {since}"),
        ("threads", "not known" if push.threads is None else ", ".join(push.threads) or "none"),
        ("gate", gate.verdict + (f" by {gate.approver}" if gate.approver else "") + (f" ({checks})" if checks else "")),
        ("policy", push.policy_version),
        ("record", f"line {push.record.seq} of {push.record.chain}"),
    ]


@label.command()
@click.argument("commit")
@key_option
@json_option
def verify(commit: str, key: tuple[str, ...], as_json: bool) -> None:
    """In a clone, check COMMIT's labels and show what they say. It needs no network."""
    keys = keyring(key).keys
    found = _git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{commit}^{{commit}}")
    if found is None:
        raise NotFound(f"this clone has no commit {inert(commit)}")
    name = found.decode().strip()
    note = _git("notes", f"--ref={LABEL_REF}", "list", name)
    if note is None:
        fetch = f"git fetch origin +{LABEL_REF}:{LABEL_REF}"
        raise NotFound(f"this clone has no label for {name}; git fetches labels only when asked: {fetch}")
    statements, others = labels.verify(_git("cat-file", "blob", note.decode().strip()) or b"", name, *keys)
    brought = any(name in statement.predicate.commits for statement in statements)
    if as_json:
        print_json(msgspec.to_builtins(statements))
    else:
        signers = " or ".join(each.label for each in keys)
        click.echo(f"{name}: {'verified' if brought else 'origin unknown'}, signed by {inert(signers)}")
        for statement in statements:
            click.echo()
            print_columns(_rows(name, statement.predicate))
        if others:
            click.echo(f"\nNot checked: {len(others)} more, under other keys.")
    if not brought:
        raise NotFound(f"{name} did not come through the broker: it was upstream before these pushes moved a ref")
