"""A model call that is not passed on."""


class Refused(Exception):
    """The caller and the record get the same reason, so it never quotes a prompt."""

    def __init__(self, status: int, reason: str, rule: str, retry_seconds: int | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.rule = rule
        self.retry_seconds = retry_seconds


def malformed(reason: str) -> Refused:
    return Refused(400, reason, "request format")
