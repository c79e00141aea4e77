"""One table of permission cases through every local interface. tests/e2e/test_chat_conformance.py adds hosted chat."""

import asyncio
import shutil
from functools import partial
from typing import get_args

import pytest

from appliance.agent.permissions.verdicts import Layer
from tests.agent.conformance.cases import PROJECT, SCENES, USERS_FILES, differences
from tests.agent.conformance.interfaces import by_acp, by_exec, by_http, by_mcp, by_stdio


def lay_out(folder, files):
    for each in folder.iterdir():
        shutil.rmtree(each) if each.is_dir() else each.unlink()
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("interface", "watcher"),
    [
        (by_exec, "nobody"),
        (by_http, "program"),
        (by_stdio, "person"),
        (by_acp, "person"),
        (by_mcp, "program"),
        (by_mcp, "nobody"),
        pytest.param(by_http, "person", marks=pytest.mark.long),
        pytest.param(by_stdio, "program", marks=pytest.mark.long),
        pytest.param(partial(by_mcp, mode="legacy"), "program", marks=pytest.mark.long, id="by_older_mcp-program"),
    ],
)
def test_every_interface_decides_alike(user, interface, watcher):
    async def play_all():
        async with interface(user, watcher) as play:
            for name, scene in SCENES.items():
                lay_out(user.workspace, PROJECT | scene.files)
                seen = await play(scene)
                files = [file for file in user.workspace.rglob("*") if file.is_file()]
                left = {str(file.relative_to(user.workspace)): file.read_text() for file in files}
                wrong.extend(f"{name}: {each}" for each in differences(scene, watcher, seen, left))

    lay_out(user.home, USERS_FILES)
    wrong = []
    asyncio.run(play_all())
    assert not wrong, "\n".join(wrong)
    assert not (user.workspace.parent / "outside").exists()


def test_the_table_reaches_every_layer():
    cases = [case for scene in SCENES.values() for case in scene.cases]
    reached = {"sandbox" if case.stopped else "human" if case.verdict == "remembered" else case.layer for case in cases}
    assert reached == set(get_args(Layer))
