"""The methods of `app-server --stdio`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, nullcontext
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from appliance.agent import editing
from appliance.agent.changes import EDITABLE, SETTINGS, Decision, Listing, parsed, picked, turn_request
from appliance.agent.clients.common import answer, interrupt, owned
from appliance.agent.local import Computer
from appliance.agent.providers import endpoints
from appliance.agent.records import ITEM_ENDS, Thread
from appliance.agent.runtime import Runtime
from appliance.errors import ApplianceError, Conflict, Invalid, NotFound, Unavailable

Params = dict[str, Any]
_AT_ONCE = ("thread/interrupt", "thread/steer", "approval/decide")
"""Other requests about a thread wait behind its turn."""


class UnknownThread(NotFound):
    pass


def _text(params: Params, name: str) -> str:
    if not isinstance(value := params.get(name), str):
        raise Invalid(f"give {name} as a string")
    return value


def _about(thread: Thread | None, status: str, threads: list[Thread] | None = None, /, **data: Any) -> Params:
    shown = {"thread_id": thread and thread.id, "status": status, "thread": thread}
    return shown | {"threads": threads or [], "events": [], "data": data}


class Methods:
    def __init__(
        self, runtime: Runtime, computer: Computer, send: Callable[[Params], None], stop: Callable[[], None]
    ) -> None:
        self._runtime, self._computer, self._send, self._stop = runtime, computer, send, stop
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._heard = self._open = True
        self.table: dict[str, Callable[[Params], Any]] = {
            "healthz": lambda _: {"status": "ok", "service": "appliance-app-server", "transport": "stdio"},
            "capabilities": partial(self._capabilities, ""),
            "shutdown": self.shutdown,
            "thread/create": self._create,
            "thread/start": self._create,
            "thread/resume": lambda params: _about(self._thread(params), "resumed"),
            "thread/fork": lambda params: _about(runtime.fork(self._thread(params).id), "forked"),
            "thread/list": self._list,
            "thread/read": lambda params: _about(found := self._thread(params), "ok", **runtime.detail(found.id)),
            "thread/update": lambda params: self._change(params, "updated", **picked(params, EDITABLE)),
            "thread/set_name": lambda params: self._change(params, "ok", title=_text(params, "name")),
            "thread/archive": partial(self._change, status="archived", archived=True),
            "thread/unarchive": partial(self._change, status="unarchived", archived=False),
            "thread/message": self._message,
            "thread/steer": self._steer,
            "thread/interrupt": self._interrupt,
            "approval/decide": self._decide,
            "prompt/run": self._prompt,
            "prompt/request": self._prompt,
            "app/models": self._models,
            "app/thread_loaded_list": lambda _: {"ok": True, "data": {"threads": list(runtime.running)}},
            "app/config/list": lambda _: {"ok": True, "data": {"values": editing.flattened(computer.config())}},
            "app/config/reload": lambda _: {"ok": bool(computer.config()), "data": {}},
            "app/config/get": self._setting,
            "app/config/set": lambda params: self._set(params, _text(params, "value")),
            "app/config/unset": lambda params: self._set(params, None),
            **{f"{each}/capabilities": partial(self._capabilities, f"{each}/") for each in ("thread", "prompt", "app")},
            **{f"{each}/request": partial(self._by_kind, each) for each in ("thread", "app")},
        }

    async def call(self, method: str, params: Params) -> Any:
        waits = isinstance(params.get("thread_id"), str) and method not in (*_AT_ONCE, "thread/request")
        async with self._locks.setdefault(params["thread_id"], asyncio.Lock()) if waits else nullcontext():
            if not self._open:
                raise Unavailable("the server is shutting down")
            result = self.table[method](params)
            return await result if isinstance(result, Awaitable) else result

    def hang_up(self) -> None:
        """No answer can come any more."""
        self._heard = False
        for approval in self._runtime.approvals.pending():
            answer(self._runtime, approval.id, allowed=False)

    def shutdown(self, _: Params) -> Params:
        self._open = False
        for thread_id in self._runtime.running:
            interrupt(self._runtime, thread_id)
        self._stop()
        return {"ok": True, "status": "stopped"}

    def _capabilities(self, family: str, _: Params) -> Params:
        methods = [name for name in self.table if name.startswith(family)]
        families = sorted({f"{name.partition('/')[0]}/*" for name in methods if "/" in name})
        return {"transport": "stdio", "families": families, "methods": methods}

    async def _by_kind(self, family: str, params: Params) -> Any:
        method = f"{family}/{_text(params, 'kind').replace('config_', 'config/')}"
        if method not in self.table or method.endswith("/request"):
            raise Invalid(f"there is no kind {params['kind'][:80]!r}; see `{family}/capabilities`")
        return await self.call(method, params)

    def _thread(self, params: Params) -> Thread:
        try:
            return self._runtime.store.threads.get(_text(params, "thread_id"))
        except NotFound as error:
            raise UnknownThread(str(error)) from None

    def _create(self, params: Params) -> Params:
        settings = picked({"workspace": params.get("cwd")} | params, EDITABLE)
        return _about(self._runtime.create_thread(settings), "created")

    def _list(self, params: Params) -> Params:
        asked = parsed(params, Listing)
        return _about(None, "ok", self._runtime.store.threads.listed(asked.limit, asked.archived))

    def _change(self, params: Params, status: str, **changes: Any) -> Params:
        return _about(self._runtime.update(self._thread(params).id, changes), status)

    def _steer(self, params: Params) -> Params:
        thread = self._thread(params)
        if thread.id not in self._runtime.running or not thread.latest_turn_id:
            raise Conflict("the thread has no turn running here")
        turn = self._runtime.steer(thread.id, thread.latest_turn_id, params.get("input"))
        return _about(thread, "accepted", turn_id=turn.id)

    def _interrupt(self, params: Params) -> Params:
        thread_id = self._thread(params).id
        return {"thread_id": thread_id, "interrupted": interrupt(self._runtime, thread_id)}

    def _decide(self, params: Params) -> Params:
        return parsed(params, Decision).deliver(self._runtime.approvals, _text(params, "approval_id"))

    async def _turn(self, thread: Thread, params: Params) -> tuple[Params, str]:
        """Streams the turn. Returns it as it ended, and what the model said."""
        prompt, settings, watcher = turn_request(params)
        turn, said = self._runtime.start_turn(thread.id, prompt, settings, watcher), []
        self._send({"type": "response_start", "response_id": turn.id})
        async with aclosing(owned(self._runtime, turn)) as events:
            async for event in events:
                name, payload = event["event"], event["payload"]
                if name == "item.delta" and payload["kind"] == "agent_message":
                    self._send({"type": "response_delta", "response_id": turn.id, "delta": payload["delta"]})
                else:
                    self._send({"jsonrpc": "2.0", "method": "thread/event", "params": event})
                if name == "approval.required" and not self._heard:
                    self.hang_up()
                elif name == ITEM_ENDS[0] and payload["item"]["kind"] == "agent_message":
                    said.append(payload["item"]["detail"])
        self._send({"type": "response_end", "response_id": turn.id})
        if payload["turn"]["status"] == "failed":
            raise ApplianceError(payload["turn"]["error"])
        return payload["turn"], "\n\n".join(said)

    async def _message(self, params: Params) -> Params:
        turn, _ = await self._turn(self._thread(params), params | {"prompt": params.get("input")})
        return _about(self._thread(params), "accepted", turn_id=turn["id"], turn=turn)

    async def _prompt(self, params: Params) -> Params:
        known = params.get("thread_id") is not None
        thread = self._thread(params) if known else self._runtime.create_thread(picked(params, SETTINGS))
        turn, output = await self._turn(thread, params)
        return {"output": output, "model": turn["effective_model"], "events": [], "thread_id": thread.id, "turn": turn}

    def _models(self, _: Params) -> Params:
        config = self._computer.config()
        choices = (endpoints.choose(config, self._computer.home, name) for name in endpoints.names(config))
        return {"ok": True, "data": {"models": [{"provider": each.name, "id": each.model} for each in choices]}}

    def _setting(self, params: Params) -> Params:
        key = ".".join(editing.parse_key(_text(params, "key")))
        return {"ok": True, "data": {"key": key, "value": editing.flattened(self._computer.config()).get(key)}}

    def _set(self, params: Params, value: str | None) -> Params:
        editing.change(self._computer.home, _text(params, "key"), value)
        return self._setting(params)
