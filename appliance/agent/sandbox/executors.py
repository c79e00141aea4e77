"""Chooses the executor that the configuration names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from appliance.agent.config import Config
from appliance.agent.executor import Executor
from appliance.agent.sandbox.local import LocalExecutor
from appliance.agent.sandbox.places import Places


@asynccontextmanager
async def open_executor(root: Path, config: Config, home: Path, secrets: list[str]) -> AsyncIterator[Executor]:
    """No variable that a command is given holds any of `secrets`."""
    kind = LocalExecutor
    if config.sandbox_backend == "opensandbox":
        from appliance.agent.sandbox.service import ServiceExecutor

        kind = ServiceExecutor
    executor = kind(Places.find(root, config, home), config, secrets)
    try:
        yield executor
    finally:
        await executor.close()
