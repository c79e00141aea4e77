import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.config import Image
from appliance.errors import Invalid
from appliance.images import devcontainer, scripts
from daemons.control.images.lifecycle import apply

IMAGE = Image(user="app", uid=1, gid=1, home="/home/app", shell="/bin/sh", env={"PATH": "/bin:/.appliance/bin"})
TEXT = st.text(st.sampled_from('"\\/*,]}{[ \na\u00e9'), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner)
)
GAPS = st.sampled_from(["", " ", "\r\n", '// "a, ]\n', '/* } " // \n */', "/**/"])
SPECIFIED = """
$schema name forwardPorts portsAttributes otherPortsAttributes containerEnv remoteEnv remoteUser containerUser
updateRemoteUserUID userEnvProbe overrideCommand shutdownAction init privileged capAdd securityOpt mounts features
overrideFeatureInstallOrder customizations image build appPort workspaceMount workspaceFolder runArgs dockerComposeFile
service runServices initializeCommand onCreateCommand updateContentCommand postCreateCommand postStartCommand
postAttachCommand waitFor hostRequirements secrets
"""


def read(**document):
    return devcontainer.read(document, "the file")


def written(value, gap):
    if isinstance(value, dict):
        return (
            "{" + "".join(f"{gap()}{json.dumps(k)}:{gap()}{written(v, gap)}," for k, v in value.items()) + gap() + "}"
        )
    if isinstance(value, list):
        return "[" + "".join(f"{written(each, gap)}{gap()}," for each in value) + gap() + "]"
    return json.dumps(value, ensure_ascii=False)


@given(VALUES, st.data(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_comments_trailing_commas_and_encodings_change_nothing(value, data, encoding):
    text = written({"key": value}, lambda: data.draw(GAPS))
    assert devcontainer.load(text.encode(encoding), "the file") == {"key": value}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{\n/* a\nb */\n"a" 1}', "line 4"),
        (b"", "line 1"),
        (b"[" * 100_000, "nested too deeply"),
        (b'"' + b"/*" * 100_000, "not valid JSON"),
        (b'{"a": "\\ud800"}', "character"),
        (b'{"a": "\xe9"}', "save it as UTF-8"),
        (b" " * 300_000, "over the limit"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_with_its_cause(content, said):
    with pytest.raises(Invalid, match=said):
        devcontainer.load(content, "the file")


@given(st.dictionaries(st.sampled_from(SPECIFIED.split()), VALUES, max_size=2))
def test_any_value_is_read_or_refused(document):
    try:
        config, named = devcontainer.read(document, "the file")
        apply([config], IMAGE, "app", {})
    except Invalid:
        return
    assert set(named) <= set(document) or "build" in document or "customizations" in document


def test_every_key_of_the_specification_is_honoured_or_has_a_reason():
    honoured = {*devcontainer.Config.__struct_encode_fields__, "$schema", "name", "init", "updateRemoteUserUID"}
    rest = set(SPECIFIED.split()) - honoured
    named = read(**dict.fromkeys(rest, "asked"))[1]
    assert set(named) == rest and not any("no such key" in why for why in named.values())
    assert read(privileged=False, mounts=[], features={}, overrideCommand=True)[1] == {}
    nested = read(overrideCommand=False, build={"options": ["--x"]}, customizations={"jetbrains": {"a": 1}})[1]
    assert list(nested) == ["build", "overrideCommand", "build.options", "customizations.jetbrains"]


def test_a_key_that_another_makes_void_is_named():
    build = {"dockerfile": "Dockerfile", "args": {"INSTALL_NODE": True, "VERSION": 20, "UNSET": None}}
    assert read(build=build)[1] == {} and list(read(image="a", build=build)[1]) == ["image"]
    assert list(read(image="a", build={"target": "dev"})[1]) == ["build"]
    config = read(containerEnv={"A": "1", "B": None}, remoteEnv={"A": None, "C": None})[0]
    assert list(apply([config], IMAGE, "web", {})[1]) == ["the variable A"]


def test_a_builds_paths_start_at_the_file_and_stay_in_the_repository():
    path, clone = ".devcontainer/devcontainer.json", "/workspaces/web"
    build = devcontainer.build_of(read(build={"dockerfile": "../docker/Dockerfile"})[0], path, clone)
    assert (build.dockerfile, build.context) == ("docker/Dockerfile", "docker")
    assert devcontainer.build_of(read(dockerFile="Dockerfile", context="..")[0], path, clone).context == "."
    build = devcontainer.build_of(read(dockerFile=f"{clone}/ci/Dockerfile", context=clone)[0], path, clone)
    assert (build.dockerfile, build.context) == ("ci/Dockerfile", ".")
    for context in ("../..", "/etc", f"{clone}/..", f"{clone}2"):
        with pytest.raises(Invalid, match="outside the repository"):
            devcontainer.build_of(read(build={"dockerfile": "Dockerfile", "context": context})[0], path, clone)


def test_variables_never_come_from_the_host(monkeypatch):
    monkeypatch.setenv("SECRET", "the host's")
    variables = devcontainer.Variables("/home/app/web", "id", {"A": "1"})
    text = "${localEnv:SECRET}|${env:B:http://x}|${containerEnv:A:2}|${localWorkspaceFolderBasename}|${HOME}"
    assert variables.fill({"key": [text]}) == {"key": ["|http://x|1|web|${HOME}"]}
    assert variables.unset == {"SECRET"}


@pytest.mark.parametrize(
    ("stated", "folder"),
    [("", "./web"), ("/workspaces/web/api", "./web/api"), ("/workspaces/web/../x", None)],
)
def test_commands_start_in_the_workspace_folder(stated, folder):
    applied, named = apply([read(workspaceFolder=stated)[0]], IMAGE, "web", {})
    assert (applied.folder, "workspaceFolder" in named) == (folder or "./web", folder is None)


def run(step, folder):
    return subprocess.run(["sh", "-c", scripts.lifecycle(step, str(folder))], capture_output=True, text=True)


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r")), min_size=1, max_size=3))
def test_a_list_is_run_with_no_shell(words):
    assert run(["printf", "%s\\0", *words], "/").stdout.split("\0")[:-1] == words


def test_an_objects_commands_all_run_and_any_failure_fails_it(tmp_path):
    done = run({"it's bad": "exit 3", "good": ["touch", "ran"], "empty": ""}, tmp_path)
    assert (done.returncode, done.stdout, (tmp_path / "ran").exists()) == (3, "it's bad failed\n", True)
