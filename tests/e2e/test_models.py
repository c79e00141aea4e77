"""Real clients and SDKs in a workspace, through the installed proxy, to the lab's stand-ins."""

import json
import shlex
from itertools import product

import pytest

from tests.e2e.driving import Org, daemon_pid, eventually, supervise
from tests.lab import llama
from tests.lab.outside.services import models
from tests.lab.registries import npm, pypi

PROVIDERS = ("anthropic", "openai", "gemini")
A_CENT = "lab:input=0 lab:output=2000"
SDKS = """
import os, anthropic, openai
from google import genai
from google.genai import types

claude, gpt, gemini = anthropic.Anthropic(max_retries=0), openai.OpenAI(max_retries=0), genai.Client()
local = openai.OpenAI(base_url=os.environ["APPLIANCE_MODEL_URL"] + "/local/v1")

def calls(text):
    ask = {"max_tokens": 100, "messages": [{"role": "user", "content": text}]}
    def claude_stream():
        with claude.messages.stream(model="claude-haiku-4-5", **ask) as stream:
            return stream.get_final_text()
    def responses_stream():
        with gpt.responses.stream(model="gpt-5", input=text) as stream:
            return stream.get_final_response().output_text
    def chat_stream(client, model):
        chunks = client.chat.completions.create(model=model, stream=True, **ask)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    flash = {"model": "gemini-2.5-flash", "contents": text}
    return [
        claude_stream,
        responses_stream,
        lambda: chat_stream(gpt, "gpt-5"),
        lambda: chat_stream(local, "qwen3:8b"),
        lambda: "".join(chunk.text or "" for chunk in gemini.models.generate_content_stream(**flash)),
        lambda: claude.messages.create(model="claude-haiku-4-5", **ask).content[0].text,
        lambda: gpt.responses.create(model="gpt-5", input=text).output_text,
        lambda: gpt.chat.completions.create(model="gpt-5", **ask).choices[0].message.content,
        lambda: gemini.models.generate_content(**flash).text,
    ]

print(*(call() for call in calls("ping")))
for call in calls("lab:cut")[:5]:
    try:
        print(call())
    except Exception as error:
        print("raised" if "before its reply was complete" in str(error) else repr(error))
"""


def give_keys(org, names=PROVIDERS):
    org.lab.run("; ".join(f"echo sk-LABSECRET-1 | appliance credential set {name} --org {org.name}" for name in names))


def curl(text="ping", key="$ANTHROPIC_API_KEY", stream=False):
    body = {"model": "claude-haiku-4-5", "max_tokens": 2000, "messages": [{"role": "user", "content": text}]}
    data = shlex.quote(json.dumps(body | {"stream": stream}))
    return f'curl -sSN -w "\\n%{{http_code}}" -H "x-api-key: {key}" -d {data} $ANTHROPIC_BASE_URL/v1/messages'


def ask(workspace, *arguments, **options):
    body, _, status = workspace.run(curl(*arguments, **options)).stdout.rpartition("\n")
    return int(status), body


def keys_seen(lab):
    requests = (seen for seen in lab.seen() if seen["kind"] == "http")
    return [seen["headers"].get("x-api-key") for seen in requests if seen["host"] == "api.anthropic.com"]


@pytest.fixture(scope="module")
def coder(lab):
    """A workspace under default policy, with the SDKs, and the three clients installed as the manual says."""
    org = Org(lab)
    org.cli("member add dev@coder.test")
    give_keys(org)
    workspace = org.workspace(owner="dev@coder.test")
    with workspace.spawn(f"pip install --quiet --no-compile {' '.join(pypi.SDKS)}") as sdks:
        pins = [f"claude@{npm.CLAUDE_CODE}", f"codex@{npm.CODEX}", f"gemini@{npm.GEMINI_CLI}"]
        workspace.run(f"appliance install {' '.join(pins)}", timeout=300)
        errors = sdks.communicate()[1]
    assert sdks.returncode == 0, errors
    yield workspace
    org.remove()


def test_claude_codes_first_launch_asks_for_no_login_or_key(coder):
    def screen(wanted):
        return eventually(lambda: wanted in (shown := coder.run("tmux capture-pane -p").stdout) and shown, 60)

    coder.run("mkdir project && cd project && tmux new -d -x 120 -y 50 claude")
    shown = screen("trust this folder")
    coder.run("sleep 1; tmux send-keys Down Enter")
    shown += screen("shift+tab")
    coder.run("tmux send-keys ping; sleep 0.5; tmux send-keys Enter")
    shown += screen("pong")
    coder.run("tmux kill-server")
    assert not [word for word in ("login", "log in", "api key", "unable", "error", "failed") if word in shown.lower()]
    assert coder.org.json("approvals list") == []


@pytest.mark.parametrize(
    ("command", "provider"),
    [
        ("claude -p lab:tool --allowedTools Bash", "anthropic"),
        ("codex exec --skip-git-repo-check lab:tool", "openai"),
        ("codex exec --skip-git-repo-check --model gpt-5 lab:tool", "openai"),
        ("gemini --skip-trust --yolo -p lab:tool", "gemini"),
    ],
)
def test_a_coding_client_runs_a_tool_with_no_setup(coder, command, provider):
    assert coder.run(command).stdout.strip() == "pong tool-said-42"
    call = coder.org.event("model.close", provider=provider, outcome="ok", actor="dev@coder.test")
    assert (call["workspace"], call["input_tokens"], call["cost_usd"] > 0) == (coder.name, 100, True)
    assert coder.org.events("model.refuse") == coder.org.events("egress.refuse") == []


def test_the_official_sdks_need_no_setup_and_raise_on_a_cut_stream(coder):
    coder.org.cli(f"model endpoint add local https://{models.COMPATIBLE}")
    give_keys(coder.org, ["model-local"])
    assert coder.python(SDKS).split() == ["pong"] * 9 + ["raised"] * 5


def test_a_providers_key_is_checked_swapped_rotated_and_never_shown(lab, org, workspace):
    status, body = ask(workspace)
    assert (status, f"appliance credential set anthropic --org {org.name}" in body) == (424, True)
    refused = org.cli("credential set anthropic", stdin="sk-wrong", check=False)
    assert (refused.returncode, "rejects this key" in refused.stderr, org.json("credential list")) == (1, True, [])
    proxy = daemon_pid(lab, "model")
    for key in ("sk-LABSECRET-first", "sk-LABSECRET-second"):
        assert org.cli("credential set anthropic", stdin=key).stderr == ""
        assert (ask(workspace)[0], keys_seen(lab)[-1], daemon_pid(lab, "model")) == (200, key, proxy)
    assert ask(workspace, "lab:status=429 a private prompt")[0] == 429
    assert "LABSECRET" not in workspace.run(f"env; cat /run/appliance/*.*n; {curl('lab:status=401')}").stdout
    org.event("model.close", status=401)
    kept = "/var/log/appliance /var/lib/appliance/{audit,control,model}"
    assert lab.run(f"grep -rl -e LABSECRET -e 'private prompt' {kept}", check=False).stdout == ""
    org.cli("credential rm anthropic")
    assert ask(workspace)[0] == 424


def test_a_key_that_cannot_be_checked_is_stored_with_a_warning(org):
    org.cli("model endpoint add far https://nowhere.test/v1")
    stored = org.cli("credential set model-far", stdin="sk-1")
    assert (stored.stdout, "could not be checked: nowhere.test:443" in stored.stderr) == ("Stored model-far.\n", True)
    assert "remove it first" in org.cli("model endpoint add far https://allowed.test", check=False).stderr
    org.cli("model endpoint rm far")
    assert org.json("credential list") == []


def test_a_workspaces_key_is_worthless_elsewhere_and_dies_with_it(lab, org, workspace):
    give_keys(org, ["anthropic"])
    key, other = workspace.run("printenv ANTHROPIC_API_KEY").stdout.strip(), org.workspace()
    assert [ask(workspace, key=key)[0], ask(other, key=key)[0], ask(other)[0]] == [200, 401, 200]
    assert lab.run("ss -Hltn sport 61002").stdout == ""
    assert "response 403" in workspace.fetch("https://api.anthropic.com/v1/models")
    org.cli(f"ws rm {workspace.name} --yes")
    reborn = org.workspace(workspace.name)
    assert ask(reborn, key=key)[0] == 401
    key = reborn.run("printenv ANTHROPIC_API_KEY").stdout.strip()
    org.cli(f"model rotate-key {reborn.name}")
    assert [ask(reborn, key=key)[0], ask(reborn)[0]] == [401, 200]


def test_a_budget_holds_across_parallel_calls_and_a_kill_and_is_restored_from_the_record(lab, org, workspace):
    give_keys(org, ["anthropic"])
    org.cli(f"policy set model.budget_usd 0.045 --ws {workspace.name}")
    at_once = f"for _ in $(seq 50); do {curl(A_CENT + ' lab:pause=0.05')} | tail -n 1 | xargs & done; wait"
    assert sorted(workspace.run(at_once).stdout.split()) == ["200"] * 5 + ["402"] * 45
    lab.run(f"kill -9 {daemon_pid(lab, 'model')}")
    status, body = ask(workspace)
    assert (status, f"the workspace {workspace.name} is used up: $0.05 of $0.045" in body) == (402, True)
    [row] = org.json("usage")
    assert (row["member"], row["model"], row["calls"], row["cost_usd"]) == (
        *("operator", "anthropic/claude-haiku-4-5", 5, 0.05),
    )
    eventually(lambda: org.json("usage --from-record") == [row])
    assert org.cli("usage --by day --since 7d").stdout.split()[-1] == "$0.05"

    supervise(lab, "stop", "model")
    lab.run("rm /var/lib/appliance/model/*")
    supervise(lab, "start", "model")
    assert org.json("usage") == []
    assert [org.cli("model restore-usage").stdout.split()[-2] for _ in range(2)] == ["5", "0"]
    assert (org.json("usage"), ask(workspace)[0]) == ([row], 402)


def test_the_git_broker_alone_may_ask_which_models_were_used(lab, org, workspace):
    def ask_as(daemon):
        asking = f"print(m.MODEL.ask(m.ListModelsUsed('{org.id}', '{workspace.id}', 0), m.ModelsUsed).models)"
        python = f'/opt/appliance/current/bin/python -I -c "import appliance.wire.model as m; {asking}"'
        return lab.run(f"runuser -u appliance-{daemon} -- {python}", check=False).stdout

    give_keys(org, ["anthropic"])
    ask(workspace)
    assert (ask_as("git"), ask_as("egress")) == ("['anthropic/claude-haiku-4-5']\n", "")


def test_a_tightened_policy_has_cut_a_stream_when_it_returns(lab, org, workspace):
    give_keys(org, ["anthropic"])
    hangups = sum(seen["kind"] == "hangup" for seen in lab.seen())
    with workspace.spawn(curl("lab:pause=60", stream=True)) as stream:
        assert stream.stdout.readline() == b"event: message_start\n"
        org.cli("policy set model.allow openai")
        output, _ = stream.communicate(timeout=2)
    assert (stream.returncode != 0, b"is not an allowed model" in output) == (True, True)
    eventually(lambda: sum(seen["kind"] == "hangup" for seen in lab.seen()) == hangups + 1)
    assert org.event("model.close")["outcome"] == "deny"


@pytest.mark.long
def test_a_real_llama_server_is_metered_in_each_format(lab, org, workspace, tmp_path):
    said = {"model": "tiny", "max_tokens": 8, "messages": [{"role": "user", "content": "ping"}]}
    bodies = {
        "chat/completions": said,
        "messages": said,
        "responses": {"model": "tiny", "max_output_tokens": 8, "input": "ping"},
        "completions": {"model": "tiny", "max_tokens": 8, "prompt": "ping"},
    }
    with llama.server(lab, tmp_path, "sk-LABSECRET-1"):
        eventually(lambda: "ok" in lab.run(f"curl {lab.outside_address}:{llama.PORT}/health", check=False).stdout, 60)
        org.cli(f"model endpoint add llama http://allowed.test:{llama.PORT}")
        give_keys(org, ["model-llama"])
        for (route, body), stream in product(bodies.items(), (False, True)):
            options = (
                f'-sS --fail-with-body -H "Authorization: Bearer $OPENAI_API_KEY" $APPLIANCE_MODEL_URL/llama/v1/{route}'
            )
            workspace.run(f"curl --json @- {options}", stdin=json.dumps(body | {"stream": stream}))
    calls = eventually(lambda: (closed := org.events("model.close"))[7:] and closed)
    assert [(call["outcome"], call["estimated"], call["output_tokens"]) for call in calls] == [("ok", False, 8)] * 8
    assert all(call["input_tokens"] for call in calls)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_ten_real_minutes_of_silence_survive(org, workspace):
    give_keys(org, ["anthropic"])
    output = workspace.run(curl("lab:pause=610", stream=True), timeout=700).stdout
    assert "pong" in output and "message_stop" in output


@pytest.mark.long
@pytest.mark.timeout(1000)
def test_the_clients_wait_out_ten_minutes_of_silence(coder):
    before = len(coder.org.events("model.close", outcome="error"))
    commands = ("claude -p", "codex exec --skip-git-repo-check", "gemini --skip-trust -m gemini-2.5-flash -p")
    running = [coder.spawn(f"{command} lab:pause=610 </dev/null") for command in commands]
    assert [b"pong" in client.communicate(timeout=800)[0] for client in running] == [True] * 3
    assert len(coder.org.events("model.close", outcome="error")) == before
