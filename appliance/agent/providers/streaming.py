"""What both model APIs share: one POST, answered by a stream of JSON events."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import msgspec

from appliance.agent.providers.base import OnDelta, ProviderError, Reply, Request
from appliance.agent.providers.transport import Answer, Broken, Transport, Untrusted, event_data
from appliance.providers.usage import dig

LONGEST_WAIT = 60
"""A provider that asks for a longer wait is not tried again."""
PING_PATIENCE = 5
"""A provider that only says it is alive gets this many times as long as a silent one."""
_PARTING_SECONDS = 0.5
"""After a reply's last event, for the response to end so that its connection can be used again."""
_TOO_LONG = re.compile(
    r"prompt is too long|context[ _](length|size|window|limit)|maximum model length|too many (input )?tokens", re.I
)


class Assembly(ABC):
    """Builds a reply from a stream's events."""

    def __init__(self, on_delta: OnDelta) -> None:
        self.on_delta = on_delta
        self.pieces = 0
        """Of text, reasoning or arguments so far. Other events only say that the server is alive."""
        self.ended = False

    @abstractmethod
    def take(self, event: dict[str, Any]) -> None: ...

    @abstractmethod
    def reply(self) -> Reply | None:
        """None if the stream has not said that it is whole."""


@dataclass
class StreamingProvider(ABC):
    name: str
    model: str
    transport: Transport
    url: str
    """What the API's paths are added to."""
    headers: Callable[[], dict[str, str]]
    silent_seconds: float
    context_tokens: int
    max_output_tokens: int | None = None

    @abstractmethod
    def call_for(self, request: Request, on_delta: OnDelta) -> tuple[str, dict[str, Any], Assembly]:
        """The path, the body, and what reads the answer."""

    async def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        path, body, assembly = self.call_for(request, on_delta)
        patience = self.silent_seconds * PING_PATIENCE
        with self._failures():
            async with asyncio.timeout(patience) as deadline, self._open(path, msgspec.json.encode(body)) as answer:
                await self._require_success(answer)
                if (kind := answer.headers.get_content_type()) == "application/json":
                    self._require_no_error(msgspec.json.decode(await answer.read()))
                if kind in ("application/json", "text/html"):
                    raise ValueError(f"it sent {kind} in place of a stream of events")
                async for data in event_data(answer.chunks):
                    pieces, assembly.ended = assembly.pieces, data.strip() == b"[DONE]"
                    if data.strip() and not assembly.ended:
                        self._require_no_error(event := msgspec.json.decode(data, type=dict[str, Any]))
                        assembly.take(event)
                    if assembly.ended or assembly.pieces > pieces:
                        deadline.reschedule(asyncio.get_running_loop().time() + patience)
                    if assembly.ended:
                        with suppress(TimeoutError, Broken):
                            async with asyncio.timeout(_PARTING_SECONDS):
                                await answer.read()
                        break
            if reply := assembly.reply():
                return reply
        raise ProviderError(f"{self.name}'s reply was cut short", "network", 0)

    async def served_models(self) -> list[str]:
        with self._failures():
            async with asyncio.timeout(self.silent_seconds), self._open("/models") as answer:
                await self._require_success(answer)
                return [str(each["id"]) for each in msgspec.json.decode(await answer.read())["data"] or ()]

    def _open(self, path: str, body: bytes | None = None) -> AbstractAsyncContextManager[Answer]:
        headers = {"content-type": "application/json", **self.headers()}
        return self.transport.exchange("POST" if body else "GET", self.url + path, headers, body, self.silent_seconds)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            message = f"{self.name} sent nothing for {self.silent_seconds:g} s; provider_timeout_secs sets that limit"
            raise ProviderError(message, "timeout") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            message = f"{self.name} did not answer as a model API does; check its base URL ({error!r:.200})"
            raise ProviderError(message, "request") from None
        except Broken as error:
            where = urlsplit(self.url).netloc
            message = f"the connection to {self.name} at {where} failed: {error}"
            if isinstance(error, Untrusted):
                raise ProviderError(message, "request") from None
            raise ProviderError(message, "network", 0) from None

    async def _require_success(self, answer: Answer) -> None:
        if answer.status == 200:
            return
        body = await answer.read()
        try:
            said = _message_in(msgspec.json.decode(body))
        except ValueError:
            said = body.decode(errors="replace")
        raise self._refusal(
            answer.status,
            f"{answer.status} {said}",
            answer.headers.get("retry-after", ""),
            answer.headers.get("x-should-retry") != "false",
        )

    def _require_no_error(self, event: dict[str, Any]) -> None:
        """One that comes after the status 200 has been sent."""
        if event.get("error") or event.get("object") == "error":
            code = str(dig(event, "error", "code") or event.get("code"))
            status = 400 if dig(event, "error", "type") == "invalid_request_error" else 500
            raise self._refusal(int(code) if re.fullmatch("[45][0-9][0-9]", code) else status, _message_in(event))

    def _refusal(self, status: int, said: str, asked: str = "", again: bool = True) -> ProviderError:
        message = f"{self.name} answered: {' '.join(said[:2000].split())}"
        if status == 413 or (status != 429 and _TOO_LONG.search(said)):
            return ProviderError(message, "context")
        if status in (401, 403):
            return ProviderError(message, "auth")
        if status not in (408, 409, 429) and status < 500:
            return ProviderError(message, "request")
        wait = float(asked) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked) else 0
        again = again and wait <= LONGEST_WAIT
        return ProviderError(message, "rate_limit" if status == 429 else "server", wait if again else None)


def _message_in(body: Any) -> str:
    return str(dig(body, "error", "message") or dig(body, "error") or dig(body, "message") or body)
