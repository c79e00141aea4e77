"""The table of permission cases through hosted chat, which has none of a user's own hooks and rules."""

import json

from tests.agent.conformance.cases import PROJECT, SCENES, decision_on, differences, seen_in, settings_of
from tests.e2e.chat_driving import calls, chat_in

FILES = """import json, pathlib
folder = pathlib.Path({!r})
files = [file for file in folder.rglob("*") if file.is_file()]
print(json.dumps({{str(file.relative_to(folder)): file.read_text() for file in files}}))"""


def test_hosted_chat_decides_as_every_other_interface(org):
    chat, wrong = chat_in(org), []
    for name, whole in SCENES.items():
        scene = whole._replace(cases=[case for case in whole.cases if case.can_be_hosted])
        folder = chat.folder(PROJECT | scene.files)
        thread = chat.thread(workspace=folder, **settings_of(scene))
        ran = thread.run(calls(*(case.call for case in scene.cases)), decision_on)
        left = json.loads(chat.workspace.python(FILES.format(folder)))
        wrong += [f"{name}: {each}" for each in differences(scene, "program", seen_in(ran.items, ran.approvals), left)]
    assert not wrong, "\n".join(wrong)
    chat.workspace.run("test ! -e /home/dev/outside")
