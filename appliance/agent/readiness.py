"""What a person is told before they converse."""

from appliance.agent.local import Computer
from appliance.agent.sandbox.executors import open_executor


async def sandbox_in_words(computer: Computer) -> str:
    """The one that a real launch selects, and its mode, which a project may still tighten."""
    config = computer.config()
    if config.sandbox_mode in ("danger-full-access", "external-sandbox") and config.sandbox_backend == "local":
        return f"none ({config.sandbox_mode})"
    async with open_executor(computer.workspace, config, computer.home, computer.secrets.values) as executor:
        kind = await executor.sandbox()
    return "none works here, so commands need approval" if kind == "none" else f"{kind}, {config.sandbox_mode}"
