"""The coding agent from the base install, beside Claude Code and Codex, in one workspace and on one stand-in."""

import functools
import json

from tests.bench.measuring import Result, alternate
from tests.e2e.driving import Org
from tests.lab.registries import npm

OURS = "/home/dev/client/bin/appliance"
EXEC = f"{OURS} agent exec --auto lab:tool"
MOST_MEGABYTES = 80


@functools.cache
def bench(lab):
    org = Org(lab)
    for provider in ("anthropic", "openai"):
        org.cli(f"credential set {provider}", stdin=b"sk-LABSECRET-bench")
    workspace = org.workspace()
    org.cli(f"ws cp /root/appliance {workspace.name}:source")
    workspace.run(f"appliance install claude@{npm.CLAUDE_CODE} codex@{npm.CODEX}", timeout=300)
    workspace.run(
        "python3 -m venv client && client/bin/pip install --quiet ./source && git init -q project", timeout=300
    )
    return workspace


def in_guest(lab, words):
    script = f"cd project && python3 ../source/tests/bench/guest/agent_load.py {words}"
    return json.loads(bench(lab).run(script, timeout=600).stdout)


def one_run(lab, command):
    """Milliseconds and megabytes."""
    *figures, output = in_guest(lab, f"run {command}")
    assert output.strip() == "pong tool-said-42", output
    return figures


def beside(peer, command, goal, lab):
    ours, theirs = alternate(lambda: one_run(lab, EXEC), lambda: one_run(lab, command))
    note = f"its largest process had {max(size for _, size in theirs):.0f} MB"
    return Result([ms for ms, _ in ours], [ms for ms, _ in theirs], "ms", peer, goal, note=note)


def memory(lab):
    [sizes] = alternate(lambda: one_run(lab, EXEC)[1], rounds=5)
    return Result(sizes, [MOST_MEGABYTES], "MB", f"a budget of {MOST_MEGABYTES} MB", 1.0)


def replay(lab):
    return Result(in_guest(lab, f"replay {OURS}"), [1000], "ms", "a budget of 1,000 ms", 1.0)


def turns(lab):
    sizes = in_guest(lab, f"turns {OURS}")
    note = f"after each hundred turns: {', '.join(f'{size:.1f}' for size in sizes)} MB"
    return Result(sizes[-1:], sizes[:1], "MB", "itself after 100 turns", 0.9, note=note)


BENCHMARKS = {
    "agent.claude": functools.partial(
        beside, f"Claude Code {npm.CLAUDE_CODE}", "claude -p lab:tool --allowedTools Bash", 2.0
    ),
    "agent.codex": functools.partial(
        beside, f"Codex {npm.CODEX}", "codex exec --sandbox workspace-write lab:tool", 1.0
    ),
    "agent.memory": memory,
    "agent.replay": replay,
    "agent.turns": turns,
}
