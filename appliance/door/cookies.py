"""The appliance's own cookies. They are read byte for byte, so that no lookalike name can stand in for one."""


def only_cookie(header: str, name: str) -> str:
    """Empty unless there is exactly one of that name."""
    start = f"{name}="
    found = [pair for part in header.split(";") if (pair := part.lstrip(" ")).startswith(start)]
    return found[0][len(start) :] if len(found) == 1 else ""


def set_cookie(name: str, value: str, seconds: float) -> str:
    return f"{name}={value}; Max-Age={int(seconds)}; Path=/; Secure; HttpOnly; SameSite=Lax; Priority=High"
