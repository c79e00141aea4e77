"""Against a real llama.cpp server, whose own parser turns the model's words into tool calls."""

import json
import socket
import subprocess

import httpx2
import pytest

from tests.agent.driving import wait_for
from tests.lab import llama

pytestmark = pytest.mark.long

CALL = '<tool_call>\n{"name": "write", "arguments": {"path": "made.txt", "content": "by a real server"}}\n</tool_call>'
# It ends the prompt with `!` once it holds a tool's result, which is all that the model goes by.
TEMPLATE = """{%- if tools %}<tools>{{ tools | tojson }}</tools>{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{{ '!' if 'made.txt' in messages[-1].content | string else '' }}{% endif %}"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    (folder / "model.gguf").write_bytes(llama.bigram_model({CALL: "</s>", "<0x21>": "Made.", "Made.": "</s>"}, CALL))
    (folder / "template.jinja").write_text(TEMPLATE)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--model", "model.gguf", "--port", str(port), "--jinja", "--chat-template-file", "template.jinja"]

    def healthy():
        assert process.poll() is None
        try:
            return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
        except httpx2.ConnectError:
            return False

    with subprocess.Popen([llama.program(), *options, "--parallel", "1"], cwd=folder, env={}) as process:
        try:
            wait_for(healthy, 60)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_tool_call_makes_the_round_trip(user, url, api):
    user.configure(f"provider = 'llama'\n[providers.llama]\napi = '{api}'\nbase_url = '{url}'\nmax_output_tokens = 50")
    summary = json.loads(user.run("agent", "exec", "--auto", "--json", "go").stdout)
    assert (user.workspace / "made.txt").read_text() == "by a real server"
    assert summary["output"].endswith("Made.")
    assert summary["model"] == "model.gguf"
    assert 1000 < summary["cached_tokens"] < summary["input_tokens"]
    too_long = json.loads(user.run("agent", "exec", "--json", "-", stdin="x" * 40_000, status=1).stdout)
    assert too_long["error_category"] == "context"
