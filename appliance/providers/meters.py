"""Reading what a call used from its reply, as the reply passes."""

from typing import Any, ClassVar

import msgspec

from appliance.providers.usage import Usage, estimate

LARGEST_READ = 32 << 20
"""Of one event, or of a reply that is not a stream. The use of a larger one is estimated."""


class Meter:
    decoder: ClassVar["msgspec.json.Decoder[Any]"]
    """For an event, and for a whole reply."""

    def __init__(self, request_size: int) -> None:
        self.request_size = request_size
        self.written = 0
        """An estimate of the output that has passed."""
        self.reported = False
        """Whether the provider has given its final figures."""
        self.ended = False
        self.failed = False
        self._pending = bytearray()

    def take(self, message: Any) -> None:
        raise NotImplementedError

    def figures(self) -> list[Usage]:
        """What the provider has said so far. The first part is the main model's."""
        raise NotImplementedError

    def used(self) -> list[Usage]:
        parts = self.figures()
        if not self.reported:
            parts[0].input = parts[0].input or estimate(self.request_size)
            parts[0].output = max(parts[0].output, self.written + estimate(len(self._pending)))
        return parts

    def feed_stream(self, data: bytes) -> None:
        end = data.rfind(b"\n") + 1
        if end:
            lines = b"".join((self._pending, data[:end])).splitlines()
            self._pending.clear()
            for line in lines:
                if line[:5] == b"data:":
                    self._read(line[5:])
        self._keep(data[end:])

    def feed_whole(self, data: bytes) -> None:
        self._keep(data)

    def finish(self, streamed: bool) -> None:
        if streamed:
            self.feed_stream(b"\n")
        else:
            self._read(self._pending)
            self._pending.clear()
            self.ended = True

    def _keep(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) > LARGEST_READ:
            self._pending.clear()

    def _read(self, payload: bytes | bytearray) -> None:
        try:
            message = self.decoder.decode(payload)
        except (ValueError, RecursionError):
            if payload.strip() == b"[DONE]":
                self.ended = True
            else:
                self.written += estimate(len(payload))
            return
        self.take(message)
