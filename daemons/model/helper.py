"""A process for work that would hold up the streams: reading large requests, and loading the price library."""

import resource
import socket
from contextlib import suppress
from datetime import UTC, datetime

from appliance.providers.prices import Card
from appliance.providers.refusal import Refused
from appliance.providers.requests import Request, inspect, skim
from appliance.providers.routes import FORMATS
from appliance.wire.codec import Channel, Message, decoder_for

MOST_MEMORY = 2 << 30


class Read(Message):
    form: str
    model: str | None
    body: bytes


class LookUp(Message):
    price_list: str
    model: str


class ListPriceLists(Message):
    pass


class Result(Message):
    request: Request | None = None
    refusal: tuple[int, str, str] | None = None
    card: Card | None = None
    names: list[str] = []


Job = Read | LookUp | ListPriceLists


def perform(job: Job) -> Result:
    if isinstance(job, Read):
        form = FORMATS[job.form]
        try:
            return Result(request=skim(form, job.body, job.model) or inspect(form, job.body, job.model))
        except Refused as refusal:
            return Result(refusal=(refusal.status, refusal.reason, refusal.rule))
        except MemoryError:
            return Result(refusal=(413, "the request has too many parts to be checked", "request size"))

    from appliance.providers import price_library

    if isinstance(job, LookUp):
        return Result(card=price_library.look_up(job.price_list, job.model, datetime.now(UTC)))
    return Result(names=price_library.price_lists())


def main() -> None:
    with suppress(ValueError):  # It is lower already.
        resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    with Channel(socket.socket(fileno=0), decoder_for(Job)) as channel, suppress(OSError):
        while True:
            channel.send(perform(channel.receive()))


if __name__ == "__main__":
    main()
