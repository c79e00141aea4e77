"""The parts of the gate that need control: the organisation's commands, and a second person's approval."""

import socket
from contextlib import suppress
from functools import partial
from hashlib import sha256

import msgspec
from twisted.internet.task import deferLater

from appliance.approvals import MOST_PENDING_PER_WORKSPACE
from appliance.audit.events.git import PushHeld, PushJudged
from appliance.errors import Forbidden, Unavailable
from appliance.git.gate import Finding, Judge, Ran
from appliance.git.preview import preview
from appliance.git.protocol import ZERO
from appliance.git.quarantine import Quarantine
from appliance.names import place_of_work
from appliance.policy.git import Command
from appliance.text import inert, inert_source
from appliance.wire.calls import Done
from appliance.wire.git import CHECKS, AskApproval, CheckRan, RunCheck, SpendApproval, Standing
from daemons.git.client import Client
from daemons.git.sideband import PushAnswer, Refused

HOLD_SECONDS = 8 * 3600
POLL_SECONDS = 0.5
REMINDER_SECONDS = 20
_SETTING_UP_SECONDS = 900
_WORDS = {"warn": "warning", "hold": "needs approval", "block": "refused"}


def explained(findings: list[Finding]) -> str:
    """A mend is given once, after the last finding that shares it."""
    lines = []
    for each, following in zip(findings, [*findings[1:], None], strict=False):
        lines.append(f"appliance: {_WORDS[each.action]} ({each.check}): {each.text}")
        lines += (f"    | {line}" for line in each.output.splitlines())
        if each.mend and (following is None or following.mend != each.mend):
            lines.append(f"    To mend it: {each.mend}.")
    return "\n".join(lines)


def run_command(
    client: Client, answer: PushAnswer, quarantine: Quarantine, name: str, command: Command, commit: str
) -> Ran:
    """This blocks."""
    client.broker.reactor.callFromThread(answer.say, f"appliance: running {name} on {commit[:12]}")
    git, verb = quarantine.git, RunCheck(client.subject.workspace_id, name, command, commit)
    with git.scratch() as snapshot, CHECKS.connect(CheckRan, command.seconds + _SETTING_UP_SECONDS) as channel:
        quarantine.write_snapshot(snapshot, commit)
        with git.job.stoppable_by(lambda: channel.connection.shutdown(socket.SHUT_RDWR)):
            ran: CheckRan = CHECKS.request(channel, verb, [snapshot.fileno()])
    return Ran(ran.status, ran.output)


def _summary(client: Client, judge: Judge, held: list[Finding]) -> str:
    def described(ref: str, old: str, new: str) -> str:
        return f"{ref} " + ("deleted" if new == ZERO else f"{'new' if old == ZERO else old[:12]} -> {new[:12]}")

    updates = judge.quarantine.updates
    refs = ", ".join(described(*update) for update in updates[:3]) + (
        f" and {len(updates) - 3} more" if updates[3:] else ""
    )
    checks = ", ".join(dict.fromkeys(each.check for each in held))
    return asking(client, f"push {refs} to {judge.repository.short}; held by: {checks}")


def _detail(judge: Judge, findings: list[Finding]) -> str:
    changes = preview(judge)
    return inert_source(f"{judge.masked(explained(findings))}\n\n{changes}")


async def ask_approval(client: Client, subject: object, summary: str, detail: str | None = None) -> Standing:
    """With a `detail`, a request is made if none stands for exactly this subject."""
    verb = AskApproval(client.subject.workspace_id, sha256(msgspec.json.encode(subject)).hexdigest(), summary, detail)
    standing = await client.broker.in_thread(lambda: CHECKS.ask(verb, Standing, timeout=10))
    if standing.state == "none" and detail is not None:
        raise Forbidden(
            f"it needs approval, and this workspace already has {MOST_PENDING_PER_WORKSPACE} requests waiting"
        )
    return standing


async def spend_approval(client: Client, request: str) -> None:
    await client.broker.in_thread(lambda: CHECKS.ask(SpendApproval(request), Done))


def asking(client: Client, wish: str) -> str:
    kind, name = place_of_work(client.subject.workspace)
    # The webhook quotes it between backticks.
    return inert(f"{kind} {name} ({client.subject.actor}) asks to {wish}").replace("`", "'")


async def await_approval(
    client: Client, answer: PushAnswer, judge: Judge, findings: list[Finding], event: PushJudged
) -> Standing:
    """An approval is for this repository, these refs, these ids and these findings, and for nothing else."""
    broker, held = client.broker, [each for each in findings if each.action == "hold"]
    exact = [ascii(tuple(update)) for update in sorted(judge.quarantine.updates)]
    summary = _summary(client, judge, held)
    ask = partial(ask_approval, client, [event.repository, exact, sorted(map(str, held))], summary)
    standing = await ask()
    if standing.state == "none":
        standing = await ask(await broker.in_thread(lambda: _detail(judge, findings), judge.quarantine.git.job))
    request, began, reminded = standing.request, broker.reactor.seconds(), 0
    if standing.state == "pending":
        fields = {name: getattr(event, name) for name in ("push", "repository", "refs", "findings")}
        client.office.recorder.note(PushHeld(**client.identity, **fields, reason=summary, request=request))
        answer.say(
            f"appliance: waiting for a second person. An admin decides with: appliance approvals allow {request}\n"
            "The push then completes by itself. If you stop waiting, push again once it is approved."
        )
    while standing.state == "pending":
        await deferLater(broker.reactor, POLL_SECONDS)
        waited = broker.reactor.seconds() - began
        if waited > HOLD_SECONDS:
            raise Refused(f"{request} is still waiting for approval; push again once it is approved")
        if waited // REMINDER_SECONDS > reminded:
            reminded += 1
            answer.relay(f"appliance: still waiting for {request} ({waited:.0f} s)\r".encode())
        with suppress(Unavailable):
            standing = await ask()
    if standing.state != "allowed":
        raise Refused(
            f"{request} was denied by {standing.decided_by}" if standing.decided_by else f"{request} was closed"
        )
    answer.say(f"appliance: approved by {standing.decided_by}")
    return standing
