"""The slash commands."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from rich.table import Table

from appliance.agent.providers import endpoints
from appliance.agent.terminal.drawing import plain
from appliance.agent.terminal.session import POSTURES, Session
from appliance.agent.terminal.transcript import usage_in_words
from appliance.errors import Conflict, Invalid

_KEYS = {
    "Enter": "Send, or steer the turn that is running",
    "Alt-Enter, Ctrl-J": "Start a new line",
    "Ctrl-C": "Stop the turn, or clear the line; twice leaves",
}


def _table(session: Session, rows: list[list[str]]) -> None:
    table = Table.grid(padding=(0, 2))
    for first, *rest in rows:
        table.add_row(plain(first, "cyan"), *map(plain, rest))
    session.screen.print(table, gap=True)


def _change(session: Session, **changes: Any) -> str:
    session.change(changes)
    return " This applies from the next turn." if changes and session.turn else ""


def _require_idle(session: Session) -> None:
    if session.turn:
        raise Conflict("a turn is running; wait for it, or stop it with Ctrl-C")


async def _help(session: Session, _: str) -> None:
    rows = [[f"{name} {argument}", about] for name, (argument, about, _) in COMMANDS.items()]
    _table(session, rows + [list(each) for each in _KEYS.items()])


async def _plan(session: Session, task: str) -> None:
    if task:
        _require_idle(session)
    planning = bool(task) or session.thread.mode != "plan"
    when = _change(session, mode="plan" if planning else "agent")
    session.tell(("Plan mode is on: the agent only reads." if planning else "Plan mode is off.") + when)
    if task:
        await session.say(task)


async def _go(session: Session, remark: str) -> None:
    _require_idle(session)
    if session.thread.mode != "plan" or not session.thread.id:
        raise Invalid("there is no plan to carry out; make one with /plan TASK")
    session.change({"mode": "agent"})
    await session.say(f"Carry out the plan. {remark}".strip())


async def _posture(session: Session, name: str) -> None:
    name = re.sub("[ -]", "_", name.lower())
    if name and name not in POSTURES:
        raise Invalid("the postures are ask, auto-review and full-access")
    when = _change(session, permission_posture=name) if name else " Choose from ask, auto-review and full-access."
    session.tell(f"The posture is {POSTURES[session.thread.permission_posture or 'ask']}.{when}")


async def _model(session: Session, given: str) -> None:
    words = given.split()
    if len(words) > 2:
        raise Invalid("give a model, a provider, or a provider and then a model")
    changes = {"model_provider": words.pop(0)} if len(words) == 2 else {}
    if not changes and given.lower() in endpoints.names(session.computer.config()):
        changes["model_provider"] = words.pop()
    when = _change(session, **changes, **({"model": words[0]} if words else {}))
    session.tell(f"The model is {session.thread.model or 'the only one'} of {session.thread.model_provider}.{when}")


async def _compact(session: Session, _: str) -> None:
    _require_idle(session)
    if not session.thread.id:
        raise Invalid("nothing has been said yet")
    session.follow(session.runtime.compact(session.thread.id))


async def _usage(session: Session, _: str) -> None:
    report = session.runtime.store.spending.report(None, None, "thread")
    own = [("This thread", each) for each in report["buckets"] if each["key"] == session.thread.id]
    rows = []
    for name, used in [*own, ("All threads", report["totals"])]:
        unpriced = f", and {used['unpriced_calls']:,} calls with no price" if used["unpriced_calls"] else ""
        written = f"{used['cache_write_tokens']:,} written to the cache"
        rows.append([name, f"{usage_in_words(used)}, {written}", f"${used['cost_usd']:.4f}{unpriced}"])
    _table(session, rows)


async def _threads(session: Session, prefix: str) -> None:
    threads = session.runtime.store.threads
    if prefix:
        _require_idle(session)
        session.computer.settle(thread := threads.starting_with(prefix))
        session.thread = thread
        await session.enter()
    elif found := threads.listed(20, workspace=session.thread.workspace):
        _table(session, [[each.id[:12], f"{each.updated_at.astimezone():%b %d %H:%M}", each.title] for each in found])
        session.tell("/threads ID goes on with one.")
    else:
        session.tell("This folder has no threads yet.")


async def _new(session: Session, _: str) -> None:
    _require_idle(session)
    kept = {
        name: getattr(session.thread, name) for name in ("workspace", "model_provider", "model", "permission_posture")
    }
    session.thread = session.blank()
    session.change(kept)
    session.tell("This is a new thread.")
    await session.enter()


async def _exit(session: Session, _: str) -> None:
    session.screen.leave()


COMMANDS: dict[str, tuple[str, str, Callable[[Session, str], Awaitable[None]]]] = {
    "/help": ("", "List commands and keys", _help),
    "/plan": ("[TASK]", "Turn plan mode on or off", _plan),
    "/go": ("[REMARK]", "Leave plan mode, and carry out the plan", _go),
    "/posture": ("[NAME]", "Show or set: ask, auto-review, full-access", _posture),
    "/model": ("[PROVIDER] [NAME]", "Show or set the model", _model),
    "/compact": ("", "Replace the history with a summary", _compact),
    "/usage": ("", "Show tokens, cache and cost", _usage),
    "/threads": ("[ID]", "List this folder's threads, or go on with one", _threads),
    "/new": ("", "Start a new thread", _new),
    "/exit": ("", "Leave", _exit),
}


async def obey(session: Session, line: str) -> None:
    """A line that starts with a path, such as /etc/hosts, or with a space, is a message."""
    found = re.fullmatch(r"(/[A-Za-z]+)(\s.*)?", line, re.DOTALL)
    if not found:
        await session.say(line.strip("\n"))
    elif command := COMMANDS.get(found[1].lower()):
        usage, _, act = command
        if (argument := (found[2] or "").strip()) and not usage:
            raise Invalid(f"{found[1]} takes nothing after it")
        await act(session, argument)
    else:
        raise Invalid(f"there is no command {found[1]}; /help lists them, and a space in front makes it a message")
