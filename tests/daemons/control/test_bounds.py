"""What one member, workspace or stranger can make control hold."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from starlette.responses import Response

from appliance.audit.events.transfer import TransferBegun
from appliance.errors import Invalid, Throttled
from appliance.transfer.archive import Entry
from appliance.wire.codec import LARGEST_FRAME, encode
from daemons.control import editor
from daemons.control.api import files, pacing
from daemons.control.client.bundle import script
from daemons.control.journal import Journal
from daemons.control.store import Store
from daemons.control.transfer import copying


def test_held_events_of_any_total_size_reach_the_record(tmp_path):
    sizes, paths = [], []

    def audit(append):
        sizes.append(len(encode(append)))
        paths.extend(event.path[:4] for event in append.events)
        return {}

    journal, names = Journal(Store(tmp_path / "state.db"), audit), [f"{number:04}" for number in range(70)]
    events = [TransferBegun(chain="c", transfer="t", direction="upload", path=name * (1 << 18)) for name in names]
    with journal.change(events, waits=False):
        pass
    journal.flush()
    assert (paths, journal.held()) == (names, 0)
    assert max(sizes) < LARGEST_FRAME < sum(sizes)


def test_a_folders_events_come_in_small_batches_and_have_an_end():
    batches = []
    app = SimpleNamespace(context=SimpleNamespace(journal=SimpleNamespace(record=lambda e: batches.append(len(e)))))
    transfer = copying.Transfer(app, None, None, "/" + "a" * 8000)
    transfer._about = {"chain": "c", "transfer": "t", "direction": "download"}
    list(transfer._repacked(Entry("f", "file") for _ in range(2000)))
    assert batches == [500, 500, 500]
    with pytest.raises(Invalid, match="add up to over 64 MB"):
        list(transfer._repacked(Entry("f", "file") for _ in range(7000)))


def test_one_organisations_transfers_leave_room_for_anothers():
    with ExitStack() as held:
        for number in range(files.MOST_FOR_AN_ORG):
            held.enter_context(files._turn("greedy", f"{number // files.MOST_FOR_ONE}@a.test"))
        with pytest.raises(Throttled):
            held.enter_context(files._turn("greedy", "new@a.test"))
        for _ in range(files.MOST_FOR_ONE):
            held.enter_context(files._turn("other", "0@a.test"))
        with pytest.raises(Throttled):
            held.enter_context(files._turn("other", "0@a.test"))
    assert not files._under_way.total()


def test_an_editor_that_never_starts_holds_only_a_few_threads(monkeypatch):
    all_waiting, let_go = threading.Barrier(editor.MOST_STARTS + 1, timeout=30), threading.Event()

    def launch(workspace_id, actor, *_):
        if actor == "slow":
            all_waiting.wait()
            let_go.wait(30)

    monkeypatch.setattr(editor, "_launch", launch)
    with ThreadPoolExecutor(editor.MOST_STARTS) as pool:
        for _ in range(editor.MOST_STARTS):
            pool.submit(editor.start, "ws_a", "slow", True, "")
        all_waiting.wait()
        with pytest.raises(Throttled):
            editor.start("ws_a", "quick", True, "")
        editor.start("ws_b", "quick", True, "")
        let_go.set()
    editor.start("ws_a", "quick", True, "")


@pytest.mark.parametrize("size", [0, pacing.PIECE_BYTES, 3 * pacing.PIECE_BYTES, 1_000_001])
def test_a_large_answer_is_handed_to_the_server_in_pieces(size):
    sent, body = [], (bytes(range(251)) * 4000)[:size]

    async def send(message):
        sent.append(message)

    asyncio.run(pacing.Paced(Response(body))({"type": "http"}, None, send))
    pieces = [message["body"] for message in sent[1:]]
    assert b"".join(pieces) == body and max(map(len, pieces)) <= pacing.PIECE_BYTES
    assert [bool(message.get("more_body")) for message in sent[1:]] == [True] * (len(pieces) - 1) + [False]


@pytest.mark.parametrize("name", ["install.sh", "install.ps1"])
def test_a_mirrors_token_stays_out_of_the_public_installers(name):
    def served(path):
        return script(name, "https://appliance.test", f"https://mirror.test/{path}").decode()

    assert "'https://mirror.test/conda-forge'" in served("conda-forge")
    for path in ("t/short/conda-forge", "Zk3x9Qw7Lm2Vb8Nc4R/conda-forge"):
        assert "mirror.test" not in served(path) and "/conda-forge'" in served(path)
