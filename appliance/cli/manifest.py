"""Making a GitHub App from a manifest: a page on loopback sends the browser to GitHub, which sends back a code."""

import json
import queue
import threading
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex, token_urlsafe
from urllib.parse import parse_qs, urlsplit

import click

from appliance.errors import Unavailable
from appliance.git.app import creation_url, manifest

WAIT_SECONDS = 1800
_PAGE = (
    '<!doctype html><meta charset="utf-8"><title>appliance</title><body style="font: 18px system-ui; margin: 3em">{}'
)


def obtain_code(host: str, owner: str | None, public: bool, port: int) -> str:
    secret, codes = token_urlsafe(16), queue.SimpleQueue[str]()
    action = creation_url(host, owner, secret)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            query = parse_qs(url.query)
            if url.path == f"/{secret}":
                # The browser's own idea of the address, since ssh may forward from another port.
                back = f"http://{self.headers.get('Host')}/done"
                wanted = json.dumps(manifest(f"appliance-{token_hex(3)}", f"https://{host}", back, public))
                self._show(
                    f'<form method="post" action="{action}">'
                    f'<input type="hidden" name="manifest" value="{escape(wanted)}">'
                    f'<button style="font: inherit" autofocus>Create the App on {host}</button></form>'
                )
            elif url.path == "/done" and query.get("state") == [secret] and "code" in query:
                self._show("<p>The App is made. Go back to your terminal.")
                codes.put(query["code"][0])
            else:
                self.send_error(404)

        def _show(self, content: str) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(_PAGE.format(content).encode())

        def log_message(self, *_: object) -> None:
            """An address holds the code, which is as good as the key."""

    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except OSError as error:
        raise Unavailable(f"cannot listen on port {port}: {error.strerror}; choose another with --port") from None
    port = server.server_port
    click.echo(
        f"Open http://127.0.0.1:{port}/{secret} in a browser that is signed in to {host}.\n"
        f"If the browser is on another computer, first run there: ssh -N -L {port}:127.0.0.1:{port} THIS-SERVER",
        err=True,
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            return codes.get(timeout=WAIT_SECONDS)
        except queue.Empty:
            raise Unavailable(f"no browser came back from {host} in {WAIT_SECONDS // 60} minutes") from None
        finally:
            server.shutdown()
