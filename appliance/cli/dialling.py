"""A TLS connection to an appliance's front door, through the user's proxy if there is one."""

import socket
import ssl
from base64 import b64encode
from functools import cache
from http.client import HTTPConnection, HTTPException
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from appliance.cli.sign_in import SignIn
from appliance.errors import Invalid, Unavailable
from appliance.text import inert

CONNECT_SECONDS = 20
_NOT_YET_VALID, _EXPIRED, _OTHER_NAME, _OTHER_ADDRESS = 9, 10, 62, 64


class Untrusted(Unavailable):
    """The certificate does not come from a CA that is trusted for this appliance."""


def parse_proxy(proxy: str, host: str) -> tuple[HTTPConnection, dict[str, str]]:
    """An unopened connection to it, and the header that signs in."""
    try:
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if parts.scheme != "http" or not parts.hostname:
            raise ValueError
        tunnel = HTTPConnection(parts.hostname, parts.port or 80, CONNECT_SECONDS)
    except (ValueError, HTTPException):
        raise Invalid(f"https_proxy must look like http://HOST:PORT; or list {host} in no_proxy") from None
    headers = {}
    if parts.username:
        credentials = unquote(f"{parts.username}:{parts.password or ''}")
        headers["Proxy-Authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
    return tunnel, headers


def _through(proxy: str, host: str, port: int) -> socket.socket:
    tunnel, headers = parse_proxy(proxy, host)
    tunnel.set_tunnel(host, port, {"Host": f"{host}:{port}"} | headers)
    try:
        tunnel.connect()
    except (OSError, HTTPException) as error:
        tunnel.close()
        raise Unavailable(
            f"the proxy {tunnel.host}:{tunnel.port} did not connect to {host} ({inert(error)[:200]}); "
            "check https_proxy, or list the host in no_proxy"
        ) from None
    connection: socket.socket = tunnel.sock
    return connection


def proxy_for(scheme: str, host: str, port: int) -> str | None:
    proxy = getproxies().get(scheme)
    return proxy if proxy and not proxy_bypass(f"{host}:{port}") else None


def reach(host: str, port: int) -> socket.socket:
    # RFC 6761 keeps these names to loopback, but most systems' resolvers would ask DNS.
    if f".{host}".endswith(".localhost"):
        return socket.create_connection(("127.0.0.1", port), CONNECT_SECONDS)
    if proxy := proxy_for("https", host, port):
        return _through(proxy, host, port)
    return socket.create_connection((host, port), CONNECT_SECONDS)


@cache
def trusting(ca: str) -> ssl.SSLContext:
    if not ca:
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=ca)
    except (ssl.SSLError, TypeError):
        raise Invalid(
            "the CA that was given is not a certificate in PEM; the console serves it at /v1/ca.crt"
        ) from None
    return context


def _refusal(to: SignIn, error: ssl.SSLCertVerificationError) -> Unavailable:
    said = inert(getattr(error, "verify_message", error)).rstrip(".")
    code = getattr(error, "verify_code", None)
    if code in (_NOT_YET_VALID, _EXPIRED):
        return Unavailable(f"the certificate of {to.origin} is out of date ({said}); check both machines' clocks")
    if code in (_OTHER_NAME, _OTHER_ADDRESS):
        return Unavailable(f"the certificate of {to.origin} is for another name; use the console's own address")
    if to.ca:
        return Untrusted(
            f"the certificate of {to.origin} is not from the CA that was pinned for it ({said}), so nothing was sent. "
            "Someone may be in between. If the operator confirms that the CA has changed, run "
            f"`appliance login {to.origin} --new-ca`"
        )
    return Untrusted(
        f"this machine does not trust the certificate of {to.origin} ({said}), so nothing was sent; "
        f"run `appliance login {to.origin}` to confirm its CA, or name the CA's file in APPLIANCE_CA"
    )


def dial(to: SignIn, context: ssl.SSLContext | None = None) -> ssl.SSLSocket:
    parts = urlsplit(to.origin)
    host, context = parts.hostname or "", context or trusting(to.ca)
    try:
        with reach(host, parts.port or 443) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            secured = context.wrap_socket(connection, server_hostname=host)
    except ssl.SSLCertVerificationError as error:
        raise _refusal(to, error) from None
    except OSError as error:
        mend = "is the `ssh -L` tunnel open?" if host.endswith(".localhost") else "check the address and the network"
        raise Unavailable(f"cannot reach {to.origin} ({inert(error.strerror or error)}); {mend}") from None
    secured.settimeout(None)
    return secured
