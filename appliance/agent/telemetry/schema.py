"""All that a batch can hold. The agent checks what it sends against this, and the collector what it takes.

No field takes free text.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from appliance.errors import ApplianceError

LARGEST_BATCH = 8 << 10
MOST_COUNTED = 1_000_000


def _exactly(pattern: str) -> Meta:
    return Meta(pattern=f"^{pattern}$(?!\\n)")  # In Python, `$` also matches before a last newline.


Count = Annotated[int, Meta(ge=0, le=MOST_COUNTED)]
Version = Annotated[str, _exactly(r"[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}")]
Hour = Annotated[str, _exactly("2[0-9]{3}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:00:00Z")]
InstallId = Annotated[str, _exactly("[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")]

Surface = Literal["tui", "web", "exec", "app-server", "mcp-server", "serve"]
System = Literal["linux", "macos", "windows", "other"]
Architecture = Literal["x86_64", "aarch64", "other"]
Source = Literal["interactive", "resume", "fork", "api", "unknown"]
Duration = Literal["lt_1m", "1m_10m", "10m_60m", "gt_60m"]
ColdStart = Literal["lt_250ms", "250ms_1s", "1s_3s", "gte_3s"]
Exit = Literal["clean", "signal", "panic", "error"]
Provider = Literal["anthropic", "openai", "ollama", "vllm", "sglang", "custom"]
Site = Literal["api", "clients", "permissions", "providers", "sandbox", "store", "terminal", "tools", "web", "other"]


class Closed(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Counters(Closed):
    turns: Count = 0
    plan_turns: Count = 0
    steers: Count = 0
    interrupts: Count = 0
    forks: Count = 0
    compactions: Count = 0
    tool_calls: Count = 0
    mcp_tool_calls: Count = 0
    approval_modal_shown: Count = 0
    approval_auto_allowed: Count = 0


class Errors(Closed):
    auth_failed: Count = 0
    provider_http_4xx: Count = 0
    provider_http_5xx: Count = 0
    network_error: Count = 0
    tool_denied_by_policy: Count = 0
    tool_timeout: Count = 0
    sandbox_denied: Count = 0


class TurnWall(Closed, rename={"from_5s": "5_30s", "from_30s": "30_120s"}):
    lt_5s: Count = 0
    from_5s: Count = 0
    from_30s: Count = 0
    gte_120s: Count = 0


class InstallOrUpgrade(Closed, tag_field="event", tag="install_or_upgrade"):
    kind: Literal["install", "upgrade", "downgrade"]
    previous_version: Version | None


class SessionStart(Closed, tag_field="event", tag="session_start"):
    source: Source


class SessionEnd(Closed, tag_field="event", tag="session_end"):
    duration_bucket: Duration
    exit_class: Exit
    cold_start_bucket: ColdStart
    providers: Annotated[list[Provider], Meta(max_length=6)]
    counters: Counters
    errors: Errors
    turn_wall: TurnWall


class Panic(Closed, tag_field="event", tag="panic"):
    site: Site


Event = InstallOrUpgrade | SessionStart | SessionEnd | Panic


class Batch(Closed):
    schema_version: Literal[1]
    sent_at: Hour
    install_id: InstallId
    app_version: Version
    surface: Surface
    os: System
    arch: Architecture
    libc: Literal["gnu", "other", "none"]
    tty: bool
    events: Annotated[list[Event], Meta(max_length=16)]


def parse(content: bytes) -> Batch:
    try:
        return msgspec.json.decode(content, type=Batch)
    except (ValueError, RecursionError) as error:
        raise ApplianceError(f"this is not a batch of telemetry: {str(error)[:200]}") from None
