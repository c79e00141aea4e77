"""Errors that a person is meant to read. Each message names the cause and, where there is one, the mend."""


class ApplianceError(Exception):
    status = 400


class Invalid(ApplianceError):
    status = 422


class Unauthenticated(ApplianceError):
    status = 401


class Forbidden(ApplianceError):
    status = 403


class NotFound(ApplianceError):
    status = 404


class Conflict(ApplianceError):
    status = 409


class Throttled(ApplianceError):
    status = 429


class Unavailable(ApplianceError):
    status = 503


def error_for(status: int, message: str) -> ApplianceError:
    """Rebuild an error that crossed a socket."""
    kinds = {
        kind.status: kind for kind in (Invalid, Unauthenticated, Forbidden, NotFound, Conflict, Throttled, Unavailable)
    }
    return kinds.get(status, ApplianceError)(message)
