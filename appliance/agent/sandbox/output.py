"""A command's output, of which only the start and the end are kept."""

import codecs
import re
from collections.abc import Callable

from appliance.agent.executor import KEPT, Confinement

MOST_STREAMED = 1 << 20

_FILE_REFUSALS = r"(?i)read-only file system|permission denied|operation not permitted|resource busy"
_NETWORK_REFUSALS = (
    r"(?i)network is unreachable|could not resolve|name resolution|name or service not known|nodename nor servname"
    r"|EAI_AGAIN|ENETUNREACH|ENOTFOUND"
)


class Output:
    def __init__(self, on_output: Callable[[str], None] | None = None, kept: int = KEPT) -> None:
        self.on_output, self.kept = on_output, kept
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head = self._tail = ""
        self._length = 0

    def feed(self, chunk: bytes) -> None:
        self.add(self._decoder.decode(chunk, final=not chunk))

    def add(self, text: str) -> None:
        if self.on_output and text and self._length < MOST_STREAMED:
            self.on_output(text)
        self._length += len(text)
        room = self.kept // 2 - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[-self.kept // 2 :]

    def __str__(self) -> str:
        cut = f"\n[{self._length - self.kept} characters left out]\n" if self._length > self.kept else ""
        return self._head + cut + self._tail


def shortened(text: str) -> str:
    output = Output()
    output.add(text)
    return str(output)


def denial(status: int, output: str, confinement: Confinement) -> str:
    """Why a confined command's failure looks like the sandbox's doing. It is a guess, which grants nothing."""
    if status and not confinement.network and re.search(_NETWORK_REFUSALS, output):
        return "the sandbox allows no network"
    if status and re.search(_FILE_REFUSALS, output):
        return f"the {confinement.mode} sandbox may have refused access to a file or socket"
    return ""
