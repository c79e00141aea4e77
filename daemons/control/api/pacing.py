"""Sending a large answer no faster than its client reads."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

PIECE_BYTES = 1 << 15


class Paced:
    """The server copies whatever it is given, so each stranger who did not read a served file would cost its size."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def in_pieces(message: Message) -> None:
            body = message.get("body", b"")
            if len(body) <= PIECE_BYTES or message.get("more_body"):
                await send(message)
                return
            for start in range(0, len(body), PIECE_BYTES):
                end = start + PIECE_BYTES
                await send({**message, "body": body[start:end], "more_body": end < len(body)})

        await self._app(scope, receive, in_pieces)
