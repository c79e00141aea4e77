"""Errors that a person is meant to read. Each message names the cause and, where there is one, the mend."""


class ApplianceError(Exception):
    status = 400


class Invalid(ApplianceError):
    status = 422


class Forbidden(ApplianceError):
    status = 403


class NotFound(ApplianceError):
    status = 404


class Conflict(ApplianceError):
    status = 409


class Unavailable(ApplianceError):
    status = 503


def error_for(status: int, message: str) -> ApplianceError:
    """Rebuild an error that crossed a socket."""
    kinds = {kind.status: kind for kind in (Invalid, Forbidden, NotFound, Conflict, Unavailable)}
    return kinds.get(status, ApplianceError)(message)
