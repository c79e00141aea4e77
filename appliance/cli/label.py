"""`appliance label`."""

import os
import subprocess

import click
import msgspec

from appliance.audit.checkpoints import Verifier
from appliance.cli.audit import host_key
from appliance.cli.common import inert, json_option, print_columns, print_json, read_text
from appliance.errors import ApplianceError, Invalid, NotFound, Unavailable
from appliance.git import label as labels
from appliance.git.label import LABEL_REF, Push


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


def _verifier(key: str | None) -> Verifier:
    if key is not None:
        return Verifier.parse(read_text(key, 4096) if os.path.exists(key) else key)  # noqa: PTH110 - it takes any text
    try:
        return Verifier.parse(host_key())
    except ApplianceError:
        raise Invalid("give the public key with --key; `appliance audit key` prints it on the host") from None


def _rows(commit: str, push: Push) -> list[tuple[str, str]]:
    gate = push.gate
    since = f"since {push.models_since:%Y-%m-%d %H:%M:%S} UTC" if push.models_since else "since it was created"
    checks = ", ".join(f"{name} {result}" for name, result in gate.checks.items())
    return [
        ("push", f"{push.push}, {push.time:%Y-%m-%d %H:%M:%S} UTC, to {push.repository}"),
        ("commit", "brought by this push" if commit in push.commits else "already upstream; a ref moved to or from it"),
        ("member", f"{push.member.name if push.member else 'the operator'}, of {push.organisation.name}"),
        ("workspace", f"{push.workspace.name} ({push.workspace.id})"),
        ("refs", ", ".join(ref.name + ("" if ref.new else " (deleted)") for ref in push.refs) or "in the record"),
        ("models", "not known" if push.models is None else f"{', '.join(push.models) or 'none'} {since}"),
        ("gate", gate.verdict + (f" by {gate.approver}" if gate.approver else "") + (f" ({checks})" if checks else "")),
        ("policy", push.policy_version),
        ("record", f"line {push.record.seq} of {push.record.chain}"),
    ]


@label.command()
@click.argument("commit")
@click.option(
    "--key", metavar="KEY", help="The public key as `audit key` prints it, or a file with it. Default: this host's."
)
@json_option
def verify(commit: str, key: str | None, as_json: bool) -> None:
    """In a clone, check COMMIT's labels and show what they say. It needs no network."""
    verifier = _verifier(key)
    found = _git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{commit}^{{commit}}")
    if found is None:
        raise NotFound(f"this clone has no commit {inert(commit)}")
    name = found.decode().strip()
    note = _git("notes", f"--ref={LABEL_REF}", "list", name)
    if note is None:
        fetch = f"git fetch origin +{LABEL_REF}:{LABEL_REF}"
        raise NotFound(f"this clone has no label for {name}; git fetches labels only when asked: {fetch}")
    statements, others = labels.verify(_git("cat-file", "blob", note.decode().strip()) or b"", name, verifier)
    brought = any(name in statement.predicate.commits for statement in statements)
    if as_json:
        print_json(msgspec.to_builtins(statements))
    else:
        click.echo(
            f"{name}: {'verified' if brought else 'origin unknown'}, signed by {inert(labels.key_name(verifier))}"
        )
        for statement in statements:
            click.echo()
            print_columns(_rows(name, statement.predicate))
        if others:
            click.echo(f"\nNot checked: {len(others)} more, under other keys.")
    if not brought:
        raise NotFound(f"{name} did not come through the broker: it was upstream before these pushes moved a ref")
