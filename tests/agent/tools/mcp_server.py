"""A server on the official SDK, over stdio unless it is served."""

import os

import anyio
from mcp.server.mcpserver import MCPServer

server = MCPServer("test")


@server.tool(name="the.variables")
def variables() -> str:
    return f"{os.getpid()} {dict(os.environ)}"


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
async def hang() -> None:
    await anyio.sleep_forever()


@server.tool()
def crash() -> None:
    os._exit(1)


if __name__ == "__main__":
    server.run()
