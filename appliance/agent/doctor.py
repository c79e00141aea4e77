"""The agent's health and capabilities, found without a network and told without a secret."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from appliance import __version__
from appliance.agent import log
from appliance.agent.config import Config
from appliance.agent.executor import Executor
from appliance.agent.local import STORE_FOLDER, Computer
from appliance.agent.permissions.occasion import Occasion
from appliance.agent.permissions.pipeline import Pipeline
from appliance.agent.providers import endpoints
from appliance.agent.records import Settings
from appliance.agent.sandbox.executors import open_executor
from appliance.agent.store.store import Store
from appliance.agent.tools import mcp
from appliance.agent.tools.catalogue import BUILT_IN
from appliance.errors import ApplianceError
from appliance.safekeeping import BACKEND


async def examine(computer: Computer) -> dict[str, Any]:
    home, problems = computer.home, list[str]()

    @contextmanager
    def checking() -> Iterator[None]:
        try:
            yield
        except ApplianceError as error:
            problems.append(computer.secrets.masked(str(error)))

    config, choice, kind, servers, store = Config(), None, "none", list[str](), home / STORE_FOLDER
    with checking():
        config = computer.config()
        choice = endpoints.choose(config, home)
        endpoints.require_usable(choice)
    with checking():
        async with open_executor(computer.workspace, config, home, computer.secrets.values) as executor:
            kind = await executor.sandbox()
            await _check_rules(computer, config, executor, problems)
    if kind == "none" and config.sandbox_mode in ("read-only", "workspace-write"):
        problems.append(
            "no sandbox works here, so unattended commands are refused; install bubblewrap, or set sandbox_mode to "
            "external-sandbox or danger-full-access"
        )
    with checking():
        servers = mcp.configured(home)
    with checking():
        if store.exists():
            Store(store).db.close()
    if home.exists() and not os.access(home, os.W_OK):
        problems.append(f"{home} cannot be written, so no thread or audit event can be kept")
    key = choice and choice.key
    return {
        "ok": not problems,
        "problems": problems,
        "version": __version__,
        "config_path": str(home / "config.toml"),
        "config_present": (home / "config.toml").is_file(),
        "paths": {"home": str(home), "threads": str(store), "audit_log": str(home / log.FILE)},
        "workspace": str(computer.workspace),
        "secret_backend": BACKEND,
        "provider": choice and choice.name,
        "api_key": {"source": key.source if key else "none", "availability": "present" if key else "missing"},
        "base_url": choice and choice.origin,
        "default_text_model": choice and choice.model,
        "permission_posture": config.permission_posture,
        "sandbox": {"available": kind != "none", "kind": kind, "mode": config.sandbox_mode},
        "mcp": {"config_path": str(home / "mcp.json"), "present": (home / "mcp.json").is_file(), "servers": servers},
        "tools": [tool.spec.name for tool in BUILT_IN],
        "storage": {"bytes": sum(each.stat().st_size for each in store.glob("threads.db*"))},
    }


async def _check_rules(computer: Computer, config: Config, executor: Executor, problems: list[str]) -> None:
    """Opening a pipeline reads every file of rules, and runs nothing."""

    async def record(_: object) -> None: ...

    await Pipeline.open(
        Occasion(
            thread_id="",
            turn_id="",
            config=config,
            home=computer.home,
            settings=Settings(),
            executor=executor,
            tools=BUILT_IN,
            record=record,
            ask=None,
            review=None,
            grants=frozenset(),
            remember=lambda _: None,
            warn=problems.append,
        )
    )
