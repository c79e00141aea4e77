"""Streams a request to Gitea and its answer back, holding no more than a piece of either."""

from contextlib import suppress

from tests.lab.outside.services.github import plain

PIECE = 1 << 20
REQUEST_HEADERS = ("Content-Type", "Content-Encoding", "Accept", "Git-Protocol", "User-Agent", "Range")
HEADERS_NOT_RELAYED = {"connection", "transfer-encoding", "date", "set-cookie"}


def relay(exchange, path, authorization, cut=False):
    """With `cut`, Gitea does all that was asked, and the client gets only the start of the answer."""
    if plain.answered(exchange, path):
        return
    handler = exchange.handler
    with exchange.hub.gitea.connection() as connection:
        response = _ask(connection, exchange, path, authorization)
        chunked = response.length is None
        handler.send_response(response.status)
        relayed = [header for header in response.getheaders() if header[0].lower() not in HEADERS_NOT_RELAYED]
        for name, value in (*relayed, *exchange.farewell.items()):
            handler.send_header(name, value)
        if chunked:
            handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()

        def send(piece):
            handler.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)

        if cut and not _is_preliminary(exchange.start_of_body):
            whole = response.read()
            send(whole[: whole.index(b"unpack ") if b"unpack " in whole else len(whole) // 2])
            handler.close_connection = True
            return
        while piece := response.read1(PIECE):
            send(piece)
        response.close()
        if chunked:
            send(b"")


def _ask(connection, exchange, path, authorization):
    framing = "Transfer-Encoding" if exchange.handler.is_chunked else "Content-Length"
    headers = {name: exchange.headers[name] for name in (*REQUEST_HEADERS, framing) if name in exchange.headers}
    if authorization:
        headers["Authorization"] = authorization
    body = exchange.pieces if framing in headers else None
    # Gitea may refuse before it has read the body.
    with suppress(BrokenPipeError, ConnectionResetError):
        connection.request(exchange.method, path, body, headers, encode_chunked=exchange.handler.is_chunked)
    exchange.drain()
    return connection.getresponse()


def _is_preliminary(body):
    """A large push's probe, or a fetch's listing of refs."""
    return body == b"0000" or b"command=ls-refs" in body
