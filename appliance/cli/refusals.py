"""The API's refusals, as errors that are safe to show."""

import json

from appliance.cli.sign_in import SignIn
from appliance.errors import ApplianceError, Unauthenticated, Unavailable, error_for
from appliance.text import inert

LONGEST_MESSAGE = 4000


class Incomplete(Unauthenticated):
    """The password is right, and something more must come with it."""

    def __init__(self, message: str, needs: str) -> None:
        super().__init__(message)
        self.needs = needs


def refusal(status: int, content: bytes, to: SignIn | None) -> ApplianceError:
    where = to.origin if to else "the control daemon"
    if 300 <= status < 400:
        return Unavailable(f"{where} answered with a redirect, which is never followed; use the console's own address")
    try:
        answer = json.loads(content)
        # The Runtime API's errors are objects.
        said = answer["error"]["message"] if isinstance(answer["error"], dict) else answer["error"]
        message = inert(said)[:LONGEST_MESSAGE]
    except (ValueError, LookupError, TypeError, RecursionError):
        said = "" if content.lstrip().startswith(b"<") else inert(content[:200].decode(errors="replace").strip())
        return error_for(status, f"{where} answered with status {status}" + (f": {said}" if said else ""))
    if status == Unauthenticated.status and "needs" in answer:
        return Incomplete(message, str(answer["needs"]))
    if status == Unauthenticated.status and to and to.token:
        return Unauthenticated(f"your sign-in or token has ended; sign in again with `appliance login {to.origin}`")
    return error_for(status, message)
