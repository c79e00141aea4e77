"""The workers: one for each workspace whose chat is in use, and who is still allowed in each."""

import socket
import threading
import time
from collections.abc import Callable

import msgspec

from appliance.errors import Forbidden, Throttled, Unavailable
from appliance.wire import chat
from appliance.wire.policy import TRUST_SECONDS
from daemons.chat.post import LEAVE_SECONDS, Post
from daemons.chat.shelves import Shelves
from daemons.common.threads import KeyedLocks

MOST_WORKERS = 256
MOST_FOR_ONE_OWNER = 64
APPLY_SECONDS = 1
_ENDED = "your session has ended; sign in again"
_UNCONFIRMED = "the chat daemon has no current policy; an operator can see why with `sudo appliance status`"


def _recheck(tickets: list[chat.Ticket]) -> dict[chat.Ticket, chat.Terms | str]:
    verdicts = chat.CONTROL.ask(chat.Recheck(tickets), chat.Rechecked, 5, patience=0).verdicts if tickets else []
    return dict(zip(tickets, verdicts, strict=True))


class Staff:
    def __init__(self, shelves: Shelves) -> None:
        self.confirmed = float("-inf")
        """When control last said that nothing has changed unheard."""
        self._shelves = shelves
        self._posts: dict[str, Post] = {}
        self._changed = 0
        self._lock = threading.Lock()
        self._by_workspace = KeyedLocks()

    def hand_over(self, request: chat.Serve, connection: socket.socket) -> None:
        seat = request.ticket.seat
        with self._by_workspace.hold(seat.workspace_id):
            while True:
                with self._lock:
                    terms = self._current(request)
                    post = self._posts.get(seat.workspace_id) or self._hire(seat)
                    if not post.leaving:
                        post.revise({request.ticket: terms}, self._shelves.measure(seat))
                        post.hand_over(request, connection)
                        return
                post.ended.wait()

    def _current(self, request: chat.Serve) -> chat.Terms:
        """Terms that were decided just before a change may arrive just after it."""
        if time.monotonic() - self.confirmed > TRUST_SECONDS:
            raise Unavailable(_UNCONFIRMED)
        verdict = request.terms if request.decided > self._changed else _recheck([request.ticket])[request.ticket]
        if isinstance(verdict, str):
            raise Forbidden(verdict)
        return verdict

    def _hire(self, seat: chat.Seat) -> Post:
        own = sum((post.seat.org, post.seat.owner_id) == (seat.org, seat.owner_id) for post in self._posts.values())
        if own >= MOST_FOR_ONE_OWNER or len(self._posts) >= MOST_WORKERS:
            raise Throttled("chat is in use in too many workspaces at once; close some, and try again in a minute")
        self._posts[seat.workspace_id] = Post(seat, self._on_idle, self._on_end)
        return self._posts[seat.workspace_id]

    def _on_idle(self, post: Post, served: int) -> None:
        with self._lock:
            if served == post.sent:
                post.dismiss()

    def _on_end(self, post: Post) -> None:
        try:
            self._shelves.of(post.seat.org.id, post.seat.workspace_id).erase_if_unused()
            self._shelves.measure(post.seat)
        finally:
            with self._lock:
                del self._posts[post.seat.workspace_id]

    def revise(self) -> None:
        """Return once no worker goes by terms that no longer stand."""
        with self._lock:
            self._changed, posts, changed = time.monotonic_ns(), list(self._posts.values()), []
            verdicts = _recheck([ticket for post in posts for ticket in post.terms])
            for post in posts:
                if (own := {ticket: verdicts[ticket] for ticket in post.terms}) != post.terms:
                    post.revise(own)
                    changed.append(post)
        deadline = time.monotonic() + APPLY_SECONDS
        for post in changed:
            post.require_revised(deadline - time.monotonic())

    def tick(self) -> None:
        with self._lock:
            trusted, now = time.monotonic() - self.confirmed <= TRUST_SECONDS, time.time()
            for post in self._posts.values():
                over = [ticket for ticket, terms in post.terms.items() if terms.expires <= now or not trusted]
                post.revise(dict.fromkeys(over, _ENDED if trusted else _UNCONFIRMED), self._shelves.measure(post.seat))

    def waiting(self, approval_id: str | None) -> list[chat.Waiting]:
        every = [approval for post in list(self._posts.values()) for approval in list(post.waiting.values())]
        if approval_id is None:
            return [msgspec.structs.replace(approval, detail="") for approval in every]
        return [approval for approval in every if approval.id == approval_id]

    def erase(self, org_id: str, workspace_id: str | None) -> None:
        if workspace_id is None:
            self._dismiss(lambda seat: seat.org.id == org_id)
            self._shelves.erase(org_id)
            return
        with self._by_workspace.hold(workspace_id):
            self._dismiss(lambda seat: seat.workspace_id == workspace_id)
            shelf = self._shelves.of(org_id, workspace_id)
            history = shelf.described()
            shelf.erase()
            if history:
                self._shelves.measure(history.seat)

    def dismiss_all(self) -> None:
        self.confirmed = float("-inf")
        self._dismiss(lambda _: True)

    def _dismiss(self, chosen: Callable[[chat.Seat], bool]) -> None:
        with self._lock:
            posts = [post for post in self._posts.values() if chosen(post.seat)]
            for post in posts:
                post.dismiss()
        deadline = time.monotonic() + LEAVE_SECONDS
        for post in posts:
            if not post.ended.wait(deadline - time.monotonic()):
                post.kill()
                post.ended.wait()
