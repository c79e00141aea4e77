"""What both model APIs share: one POST, answered by a stream of JSON events."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx2
import msgspec

from appliance.agent.providers.base import OnDelta, ProviderError, Reply, Request
from appliance.providers.usage import dig

LONGEST_REPLY = 32 << 20
LONGEST_WAIT = 60
"""A provider that asks for a longer wait is not tried again."""
PING_PATIENCE = 5
"""A provider that only says it is alive gets this many times as long as a silent one."""
_CONNECT_SECONDS = 10
_ERROR_BYTES = 1 << 16
_TOO_LONG = re.compile(
    r"prompt is too long|context[ _](length|size|window|limit)|maximum model length|too many (input )?tokens", re.I
)


class Assembly(ABC):
    """Builds a reply from a stream's events."""

    def __init__(self, on_delta: OnDelta) -> None:
        self.on_delta = on_delta

    @abstractmethod
    def take(self, event: dict[str, Any]) -> None: ...

    @abstractmethod
    def reply(self) -> Reply | None:
        """None if the stream has not said that it is whole."""


@dataclass
class StreamingProvider(ABC):
    name: str
    model: str
    client: httpx2.AsyncClient
    url: str
    """What the API's paths are added to."""
    headers: dict[str, str] = field(repr=False)
    silent_seconds: float
    context_tokens: int
    max_output_tokens: int | None = None

    @abstractmethod
    def call_for(self, request: Request, on_delta: OnDelta) -> tuple[str, dict[str, Any], Assembly]:
        """The path, the body, and what reads the answer."""

    async def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        path, body, assembly = self.call_for(request, on_delta)
        patience, size = self.silent_seconds * PING_PATIENCE, 0
        with self._failures():
            async with (
                asyncio.timeout(patience) as deadline,
                self._open("POST", path, msgspec.json.encode(body)) as response,
            ):
                await self._require_success(response)
                async for frame in httpx2.EventSource(response, max_event_size=LONGEST_REPLY):
                    if not frame.data or frame.data == "[DONE]" or frame.event == "ping":
                        continue
                    if (size := size + len(frame.data)) > LONGEST_REPLY:
                        raise ProviderError(f"{self.name}'s reply is over the limit of 32 MB", "request")
                    deadline.reschedule(asyncio.get_running_loop().time() + patience)
                    event = msgspec.json.decode(frame.data, type=dict[str, Any])
                    if event.get("error") or event.get("object") == "error":
                        raise self._refusal(500, _message_in(event), httpx2.Headers())
                    assembly.take(event)
            if reply := assembly.reply():
                return reply
        raise ProviderError(f"{self.name}'s reply was cut short", "network", 0)

    async def served_models(self) -> list[str]:
        with self._failures():
            async with asyncio.timeout(self.silent_seconds), self._open("GET", "/models") as response:
                await self._require_success(response)
                return [str(each["id"]) for each in msgspec.json.decode(await response.aread())["data"] or ()]

    def _open(self, method: str, path: str, content: bytes | None = None) -> Any:
        timeout = httpx2.Timeout(self.silent_seconds, connect=min(_CONNECT_SECONDS, self.silent_seconds))
        headers = {"content-type": "application/json", **self.headers}
        return self.client.stream(method, self.url + path, content=content, headers=headers, timeout=timeout)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (TimeoutError, httpx2.ReadTimeout, httpx2.WriteTimeout):
            message = f"{self.name} sent nothing for {self.silent_seconds:g} s; provider_timeout_secs sets that limit"
            raise ProviderError(message, "timeout") from None
        except (httpx2.SSEError, httpx2.DecodingError, ValueError, LookupError, TypeError, AttributeError) as error:
            message = f"{self.name} did not answer as a model API does; check its base URL ({error!r:.200})"
            raise ProviderError(message, "request") from None
        except httpx2.TransportError as error:
            where = httpx2.URL(self.url).netloc.decode()
            raise ProviderError(f"the connection to {self.name} at {where} failed: {error!r}", "network", 0) from None

    async def _require_success(self, response: httpx2.Response) -> None:
        if response.status_code == 200:
            return
        body = await anext(response.aiter_bytes(_ERROR_BYTES), b"")
        try:
            said = _message_in(msgspec.json.decode(body))
        except ValueError:
            said = body.decode(errors="replace")
        raise self._refusal(response.status_code, f"{response.status_code} {said}", response.headers)

    def _refusal(self, status: int, said: str, headers: httpx2.Headers) -> ProviderError:
        message = f"{self.name} answered: {' '.join(said.split())[:2000]}"
        if status == 413 or (status != 429 and _TOO_LONG.search(said)):
            return ProviderError(message, "context")
        if status in (401, 403):
            return ProviderError(message, "auth")
        if status not in (408, 409, 429) and status < 500:
            return ProviderError(message, "request")
        asked = headers.get("retry-after", "")
        wait = float(asked) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked) else 0
        again = headers.get("x-should-retry") != "false" and wait <= LONGEST_WAIT
        return ProviderError(message, "rate_limit" if status == 429 else "server", wait if again else None)


def _message_in(body: Any) -> str:
    return str(dig(body, "error", "message") or dig(body, "error") or dig(body, "message") or body)
