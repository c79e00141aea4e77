"""The chat daemon's parts that need no workspace."""

import asyncio
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.agent.records import Thread, now
from appliance.errors import Invalid
from appliance.names import new_id
from appliance.wire.chat import Offer, Seat
from appliance.wire.hostd import Org
from daemons.chat import models, shelves
from daemons.chat.inside import shell


@given(st.lists(st.text(st.sampled_from("'\"\\\n$` ") | st.characters(codec="utf-8", min_codepoint=1)), min_size=1))
def test_a_request_is_one_line_whose_words_arrive_as_they_were(words):
    line = " ".join(map(shell.quoted, words))
    script = """nl='\n'; IFS= read -r line; eval "set -- $line"; printf '%s\\0' "$@" """
    said = subprocess.run(["sh", "-c", script], input=f"{line}\n".encode(), capture_output=True, check=True).stdout
    assert said.decode().split("\0")[:-1] == words


@given(st.lists(st.sampled_from([b"\0", b"a", b"\0abc", b"007"]) | st.binary(max_size=9)), st.integers(1, 50))
def test_output_ends_at_its_mark_however_it_is_cut(parts, size):
    async def heard():
        session, kept = shell._Session(ExitStack()), []
        sent = b"".join([*parts, b"\0", session._secret.encode(), b"066"])
        pieces = [sent[at : at + size] for at in range(0, len(sent), size)]
        reader = SimpleNamespace(read=lambda _: asyncio.sleep(0, pieces.pop(0)))
        return await session._pass_on(reader, kept.append), b"".join(kept)

    assert asyncio.run(heard()) == (66, b"".join(parts))


def chosen(offers, **settings):
    thread = Thread(id="thr", created_at=now(), updated_at=now(), workspace="", **settings)
    models.fill_in(thread, [Offer(*each) for each in offers.items()])
    return thread.model_provider, thread.model


def test_the_default_model_is_one_that_is_offered():
    every = {"anthropic": ["*"], "openai": ["*"], "own": ["*"]}
    assert chosen(every)[0] == "anthropic"
    assert chosen(every, model="gpt-5") == ("openai", "gpt-5")
    assert chosen({name: ["llama-3"] for name in every}) == ("own", "llama-3")
    assert chosen({"anthropic": ["claude-haiku-*"]}) == ("anthropic", None)
    with pytest.raises(Invalid, match="no model that chat can use"):
        chosen({})
    assert chosen({}, model_provider="gone", latest_turn_id="turn") == ("gone", None)


def test_chats_stop_at_an_organisations_limit_and_leave_the_record_its_disk(tmp_path, monkeypatch):
    disk = SimpleNamespace(free=100 << 30)
    monkeypatch.setattr(shelves.shutil, "disk_usage", lambda _: disk)
    full, other = (Seat(Org(new_id("org"), name), new_id("ws"), "w", None, None) for name in ("full", "other"))
    folder = shelves.Shelf.of(tmp_path, full.org.id, new_id("ws")).history
    folder.mkdir(parents=True)
    with (folder / "threads.db").open("wb") as file:
        file.truncate(shelves.ORGANISATION_BYTES)
    kept = shelves.Shelves(tmp_path)
    assert "the chats of full have reached" in kept.measure(full) and not kept.measure(other)
    disk.free = shelves.ORGANISATION_BYTES - 1
    assert "kept for the record" in kept.measure(other)
    kept.erase(full.org.id)
    assert not kept.measure(full) and not folder.exists()
