"""The messages of a WebSocket that runs a command. Text frames hold these as JSON, and binary frames its bytes.

From the client, a binary frame is input, and an empty one the end of input. From the server, its first byte says
which stream the rest is from.
"""

from typing import Annotated

import msgspec

LARGEST_FRAME = 1 << 20
INPUT_WINDOW = 2 << 20
"""With more input than this unread, the server stops listening, to signals too."""
STDOUT, STDERR = b"\x01", b"\x02"

Cells = Annotated[int, msgspec.Meta(ge=1, le=10_000)]


class Text(msgspec.Struct, tag=str.lower, forbid_unknown_fields=True):
    pass


class Start(Text):
    command: list[str] = []
    """Empty for the user's login shell."""
    env: dict[str, str] = {}
    terminal: tuple[Cells, Cells] | None = None
    """Rows and columns."""
    keep: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")] | None = None
    """A name under which a terminal outlives its WebSocket, for the same session to take up again."""
    paced: bool = False
    """Whether to send Taken, by which a client can stay within INPUT_WINDOW."""


class Resize(Text):
    rows: Cells
    columns: Cells


class Signal(Text):
    number: Annotated[int, msgspec.Meta(ge=1, le=64)]


class Shut(Text):
    """Nothing reads this output any more, so the command's next write to it breaks its pipe."""

    stream: Annotated[int, msgspec.Meta(ge=1, le=2)]


class Taken(Text):
    size: int
    """Of the input that the command has been given since the last of these."""


class Ready(Text):
    """The command runs, and whatever output was kept has been sent again."""


class Exit(Text):
    status: int
    problem: str = ""


class Error(Text):
    message: str


FromClient = Start | Resize | Signal | Shut
FromServer = Ready | Taken | Exit | Error
