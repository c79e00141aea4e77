import asyncio
import json
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import uvicorn

from appliance.agent.tools.base import Conditions
from appliance.agent.tools.mcp import McpServers, Server, configured
from appliance.errors import Invalid
from tests.agent.sandbox.site import KEY, WRITING

SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}


async def call(servers, name, **given):
    # Each call comes from a task of its own, as each turn does.
    [tool] = [tool for tool in await asyncio.create_task(servers.tools()) if tool.spec.name == name]
    assert tool.kind == "external"
    return await (await tool.prepare(given, None)).perform(Conditions(WRITING))


def test_a_good_server_works_with_no_key_and_bad_ones_are_warnings(site, monkeypatch):
    monkeypatch.setenv("PROVIDER", KEY)
    monkeypatch.setenv("TOKEN", "the-servers-own")
    entries = {
        "good": SERVER | {"env": {"MINE": "${TOKEN}", "PASTED": KEY}},
        "greedy": SERVER | {"env": {"MINE": "${PROVIDER}"}},
        "silent": {"command": "sh", "args": ["-c", "cat >/dev/null"], "connect_timeout_secs": 0.2},
        "missing": {"command": "no-such-program"},
        "malformed": {"args": 1},
        "off": SERVER | {"disabled": True},
    }
    site.put(site.state / "mcp.json", json.dumps({"mcpServers": entries}).encode("utf-8-sig"))
    assert configured(site.state) == [*entries][:-1]
    warnings = []

    async def main():
        servers = McpServers(site.state, warnings.append, secrets=[KEY])
        first = (await call(servers, "mcp__good__the_variables")).output
        assert (await call(servers, "mcp__good__add", a="x")).failed
        assert (await call(servers, "mcp__good__the_variables")).output == first
        assert (await call(servers, "mcp__good__crash")).failed
        second = (await call(servers, "mcp__good__the_variables")).output
        await servers.close()
        return second

    variables = asyncio.run(main())
    assert "the-servers-own" in variables
    assert KEY not in variables + str(warnings)
    assert not psutil.pid_exists(int(variables.split()[0]))
    assert sorted(warning.split()[3] for warning in warnings) == ["greedy", "malformed", "missing", "silent"]


def test_a_caller_can_give_an_http_server_and_a_call_has_a_deadline():
    from tests.agent.tools.mcp_server import server

    async def main(listener):
        web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_config=None, timeout_graceful_shutdown=1))
        serving = asyncio.create_task(web.serve([listener]))
        given = Server(url=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        servers = McpServers(None, pytest.fail, {"web": given})
        assert (await call(servers, "mcp__web__add", a=1, b=2)).output == "3"
        given.timeout_secs = 0.1
        assert (await call(servers, "mcp__web__hang")).timed_out
        await servers.close()
        web.should_exit = True
        await serving

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(main(listener))


def test_a_broken_file_is_named(site):
    site.put(site.state / "mcp.json", "{")
    with pytest.raises(Invalid, match=r"mcp\.json is not valid JSON"):
        configured(site.state)
    warnings = []
    assert asyncio.run(McpServers(site.state, warnings.append).tools()) == []
    assert len(warnings) == 1


def test_no_heavy_library_is_loaded_until_it_is_needed():
    driver = """if True:
        import asyncio, sys
        from appliance.agent.sandbox import executors
        from appliance.agent.tools import catalogue, mcp
        asyncio.run(mcp.McpServers(None, print).tools())
        print(*sys.modules.keys() & {"mcp", "opensandbox", "pathspec", "pydantic"})"""
    assert subprocess.check_output([sys.executable, "-c", driver], cwd=Path(__file__).parents[3]) == b"\n"
