"""supervisord, looking at its children four times a second instead of once.

It takes one look to reap a dead daemon and another to start it again, which left a gap of up to two seconds.
"""

from typing import Any

from supervisor import poller, supervisord

_SECONDS_BETWEEN_LOOKS = 0.25


class BriskPoller(poller.PollPoller):  # type: ignore[misc]
    def poll(self, timeout: float) -> Any:
        return super().poll(min(timeout, _SECONDS_BETWEEN_LOOKS))


if __name__ == "__main__":
    poller.Poller = BriskPoller
    supervisord.main()
