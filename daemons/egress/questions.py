"""Passing a workspace's `appliance why` to control, which sees both daemons' refusals and the inbox."""

from itertools import count

from twisted.internet.defer import Deferred, succeed

from appliance.wire.policy import Answer, Why
from daemons.common.links import Reactor
from daemons.common.tenants import Office

ANSWER_SECONDS = 3
NO_ANSWER = "The control daemon is not answering; an operator can see why in `appliance status`."


class Questions:
    def __init__(self, clock: Reactor, office: Office) -> None:
        self._clock = clock
        self._office = office
        self._numbers = count()
        self._open: dict[int, Deferred[str]] = {}

    def ask(self, workspace_id: str, host: str | None) -> Deferred[str]:
        if not self._office.to_control:
            return succeed(NO_ANSWER)
        number = next(self._numbers)
        answer = self._open[number] = Deferred()
        self._office.to_control(Why(number, workspace_id, host))
        self._clock.callLater(ANSWER_SECONDS, self.answered, Answer(number, NO_ANSWER))
        return answer

    def answered(self, answer: Answer) -> None:
        if waiting := self._open.pop(answer.question, None):
            waiting.callback(answer.text)
