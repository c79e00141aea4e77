"""The hosted agent's tools, which act inside the workspace."""

import json

import pytest

from tests.e2e.chat_driving import FULL_ACCESS, bash, calls, chat_in, sleepers, write
from tests.e2e.driving import Org

LAW = ".appliance/constitution.json"


@pytest.fixture(scope="module")
def chat(lab):
    org = Org(lab)
    yield chat_in(org)
    org.remove()
    assert "Traceback" not in lab.run("cat /var/log/appliance/chat.log").stdout


def law(*paths):
    return json.dumps({"protected_invariants": [{"text": "Keep it.", "paths": paths, "action": "block"}]})


def test_a_thread_works_in_the_cloned_repository_as_the_workspaces_user(chat):
    assert chat.thread().outputs(bash("pwd")) == ["/home/dev"]
    chat.workspace.run("git init -q project && echo 'Say marmalade.' > project/AGENTS.md")
    thread = chat.thread()
    assert thread.outputs(bash("id -un; pwd; sudo id -un; curl -sS https://allowed.test/hello")) == [
        "dev\n/home/dev/project\nroot\nhello"
    ]
    assert thread.detail()["thread"]["workspace"] == "/home/dev/project"
    assert any("marmalade" in each.get("body", "") for each in chat.lab.seen())
    failed = chat.thread(workspace="~/none").run("hello").turn
    assert (failed["status"], failed["error"]) == (
        "failed",
        "cannot work in ~/none: it is not a folder of the workspace",
    )


def test_files_are_read_written_edited_and_searched(chat):
    odd = 'it\'s a "$(name)" -é.txt'
    folder = chat.folder(
        {"run.sh": "echo one\r\n", ".gitignore": "built\n", "built/x.py": "needle 1\n", "src/a.py": "x\nNeedle 22\n"},
        "chmod 750 run.sh; mkfifo pipe; truncate -s 40M huge",
    )
    patch = "--- a/src/a.py\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-x\n-Needle 22\n"
    said = chat.thread(workspace=folder).outputs(
        write(f"new/{odd}", "first\n`touch ran`\n" + "x" * 200_000),
        ("read", {"path": f"new/{odd}", "limit": 2}),
        ("edit", {"path": "run.sh", "old_string": "one", "new_string": "two"}),
        ("search", {"pattern": r"needle \d+", "ignore_case": True}),
        ("search", {"glob": "*.{py,sh}"}),
        ("search", {"pattern": "("}),
        *(("read", {"path": path}) for path in ("none", "pipe", "huge", "src")),
        ("patch", {"patch": patch}),
    )
    assert said[1].startswith("1\tfirst\n2\t`touch ran`\n")
    assert said[2:5] == ["Changed run.sh", "src/a.py:2:Needle 22", "run.sh\nsrc/a.py"]
    for output, why in zip(said[5:], ("regex", "no file", "not a plain file", "larger than", "a folder", "Deleted")):  # noqa: B905
        assert why in output
    left = chat.workspace.run(f"cd {folder}; stat -c %a run.sh; tr '\\r' R <run.sh; ls -A src new; test ! -e ran")
    assert left.stdout == f"750\necho twoR\nnew:\n{odd}\n\nsrc:\n"


def test_no_link_leads_a_file_tool_out_of_the_folder_or_to_the_host(chat):
    links = "ln -s /etc out; ln -s ../elsewhere dangling; ln -s loop loop; ln -s sub/real near"
    folder = chat.folder({"sub/real": "inside\n"}, links)
    outside = ("out/passwd", "../.bashrc", "~/.bashrc", "/var/lib/appliance/keys")
    said = chat.thread(workspace=folder).outputs(
        ("read", {"path": "near"}), *(("read", {"path": path}) for path in (*outside, "loop")), write("dangling")
    )
    assert said[0] == "1\tinside" and "too many links" in said[-2]
    assert all("outside the workspace" in output for output in [*said[1:-2], said[-1]])
    assert chat.thread(workspace="/").outputs(("read", {"path": "etc/hostname"})) == [f"1\t{chat.workspace.name}"]


def test_a_command_ends_with_all_that_it_started_and_its_output_is_bounded(chat):
    thread = chat.thread()
    said = thread.outputs(
        bash("setsid sleep 4321 & sudo -b setsid sleep 4321; echo out; echo err >&2; exit 3"),
        bash("pgrep -cxf 'sleep 4321'"),
        bash("echo before; setsid sleep 4321 & sleep 4321", timeout_secs=0.5),
        bash("pgrep -cxf 'sleep 4321'"),
        bash("yes | head -c 5000000; printf '\\0\\377end'"),
        bash("setsid sleep 4321 & kill -9 $PPID; sleep 4321", timeout_secs=20),
        bash("echo again"),
    )
    assert said[:4] == ["out\nerr\n[exit status 3]", "0\n[exit status 1]", "before\n[timed out after 0.5 s]", said[1]]
    assert len(said[4]) < 31_000 and said[4].endswith("\ufffdend")
    assert "was ended" in said[5] and said[6] == "again"
    turn = thread.busy()
    assert sleepers(chat.workspace) == "2"
    chat.api("POST", f"{thread.path}/turns/{turn['id']}/interrupt")
    assert thread.finish(turn).turn["status"] == "interrupted"
    assert sleepers(chat.workspace) == "0"


def test_read_only_and_workspace_write_bind_the_shell(chat):
    folder = chat.folder({"file": "kept\n"}, "git init -q")
    trying = bash(
        "for f in file ~/beside .git/hooks/x /tmp/x; do python3 -c \"open('$f','a')\" 2>/dev/null && echo $f; done; :"
    )
    fetching = bash("curl -sS -m 5 https://allowed.test/hello")
    thread = chat.thread(workspace=folder)
    wrote, fetched = thread.outputs(trying, fetching, sandbox_mode="read-only")
    assert wrote == "/tmp/x" and "hello" not in fetched
    assert thread.outputs(trying, fetching, sandbox_mode="workspace-write") == ["file\n/tmp/x", "hello"]
    assert len(thread.outputs(trying)[0].split()) == 4


def test_the_repositorys_law_binds_the_shell(chat):
    files = {LAW: law("docs/**", "*.lock", "LINK", "deep/er/file"), "docs/a": "kept", "sub/b.lock": "kept"}
    folder = chat.folder(files | {"deep/er/file": "kept", "real": "kept"}, "ln -s real LINK")

    def hidden(code):
        """From the pipeline, which would refuse a plain redirection before it ran."""
        return bash(f'python3 -c "import os; {code}"')

    attempts = [
        *(hidden(f"open('{path}', 'w')") for path in ("docs/a", "docs/new", "sub/b.lock", "real", LAW, "new.lock")),
        hidden("os.rename('deep', 'moved')"),
        hidden("os.remove('LINK'); open('LINK', 'w')"),
    ]
    closing = hidden("os.chmod('sub', 0)"), hidden("os.chmod('sub', 0o755); open('sub/b.lock', 'w')")
    free = hidden("open('free', 'w'); open('../also-free', 'w')")
    made = chat.thread(workspace=folder).run(calls(*attempts, *closing, free, write("docs/a")), **FULL_ACCESS).calls
    assert [call["status"] for call in made] == ["failed"] * 8 + ["completed", "failed", "completed", "failed"], made
    assert "was moved to /home/dev/.cache/appliance/refused-" in made[5]["detail"]
    left = chat.workspace.run(f"cd {folder}; chmod 755 sub; cat docs/* sub/b.lock deep/er/file LINK; readlink LINK; ls")
    assert left.stdout.split() == ["kept" * 4 + "real", "LINK", "deep", "docs", "free", "real", "sub"]


def test_the_repositorys_law_and_configuration_bind_a_thread_in_a_subfolder(chat):
    files = {LAW: law("sub/kept", "beside"), "sub/kept": "kept", "beside": "kept"}
    folder = chat.folder(files, "git init -q")
    attempts = [bash(f"python3 -c \"open('{path}', 'w')\"") for path in ("kept", "../beside", f"../{LAW}")]
    thread = chat.thread(workspace=f"{folder}/sub")
    allowed = write("free"), bash("git add free")
    made = thread.run(calls(write("kept"), *attempts, *allowed), **FULL_ACCESS).calls
    assert [call["status"] for call in made] == ["failed"] * 4 + ["completed"] * 2, made
    assert chat.workspace.run(f"cd {folder}; cat sub/kept beside {LAW}").stdout == "keptkept" + files[LAW]
    chat.workspace.run(f"echo 'sandbox_mode = \"read-only\"' > {folder}/.appliance/config.toml")
    assert thread.run("hello").turn["sandbox_posture"] == "read-only"
    chat.workspace.run(f"rm {folder}/.appliance/config.toml; git init -q {folder}/sub")
    assert thread.run(calls(write("kept")), **FULL_ACCESS).calls[0]["layer"] == "law"
    chat.workspace.run(f"rm -r {folder}/.git")
    assert thread.outputs(write("kept")) == ["Changed kept"]


def test_where_bubblewrap_cannot_start_nothing_that_needs_it_runs(chat):
    bound = chat.thread(workspace=chat.folder({LAW: law("docs")}))
    inside = f"nsenter --target {chat.workspace.init_pid} --mount --pid /.appliance/busybox"
    chat.lab.run(f"{inside} mount --bind /usr/bin/false /.appliance/ssh/lib/bwrap")
    try:
        for thread in (bound, chat.thread(sandbox_mode="read-only")):
            assert "cannot be confined" in thread.outputs(bash("echo ran-$((1+1))"))[0]
        assert chat.thread().outputs(bash("echo ran")) == ["ran"]
    finally:
        chat.lab.run(f"{inside} umount /.appliance/ssh/lib/bwrap")
    assert bound.outputs(bash("echo ran")) == ["ran"]
