"""How the installer's own downloads leave the host: through the inventory's proxy, trusting its CAs."""

from pathlib import Path

from appliance.install.host.files import text_or_empty

HOST_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")


def trusted_roots(extra_cas: list[str]) -> str:
    roots = text_or_empty(HOST_ROOTS).rstrip() + "\n"
    return roots + "".join(pem for pem in extra_cas if pem not in roots)


def proxy_variables(proxy: str | None, no_proxy: list[str]) -> dict[str, str]:
    if proxy is None:
        return {}
    exceptions = ",".join(["localhost", "127.0.0.1", *(pattern.removeprefix("*") for pattern in no_proxy)])
    return {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": exceptions}
