"""What the policy's settings are called on a page, and what each does."""

from typing import NamedTuple

from appliance.policy.settings import SETTINGS, Setting
from appliance.providers.reach import KINDS
from daemons.control.api.policy import PolicyView

_REGISTRY_MODES = "`read-only` passes only reads. `publish` passes uploads too. `tunnel` turns decryption off."
_WORDS = {
    "profile": ("Profile", "How far workspaces are trusted. The table below shows what it fixes."),
    "egress.mode": ("Unlisted hosts", "`deny` refuses them. `observe` lets them through, and records that."),
    "file_transfer": ("File transfer", "Upload and download by the console, the editor, `ws cp` and sftp."),
    "attach.enabled": ("Attach", "ssh, VS Code Remote-SSH and JetBrains Gateway, from members' own computers."),
    "docker": ("Docker", "`rootless` keeps every guarantee. Only an operator can choose `privileged`, which does not."),
    "computers.granted": ("Computers granted", "Whether the operator lets this organisation turn computers on."),
    "computers.enabled": ("Members' computers", "Git and models from members' own computers, under `appliance run`."),
    "telemetry.collect": ("Agent telemetry", "Takes anonymous counts from members who choose to send them here."),
    "idle_minutes": ("Idle stop", "Minutes without use after which a workspace stops, or `none`."),
    "quota.workspaces": ("Workspaces", "How many there may be, or `none`."),
    "quota.cpus": ("CPUs", "Of all running workspaces together, or `none`."),
    "quota.memory_gb": ("Memory", "In GB, of all running workspaces together, or `none`."),
    "quota.disk_gb": ("Disk", "In GB, of all workspaces' disks together, or `none`."),
    "quota.snapshots": ("Snapshots", "For each workspace, besides the automatic ones."),
    "quota.images_gb": ("Images", "In GB, of all the organisation's images together, or `none`."),
    "chat.readers": ("Who reads chats", "Besides their owner: `none`, `admin`, `auditor` or `all`. It is recorded."),
    "gate.enabled": ("Validation gate", "Judges every push before it reaches the git host."),
    "gate.secrets": ("Secrets", "A commit holds something that looks like a credential."),
    "gate.branches": ("Protected branches", "A push changes a protected branch."),
    "gate.force": ("Rewriting", "A push rewrites or deletes history."),
    "gate.paths": ("Watched paths", "A push changes a watched file, such as a CI workflow."),
    "gate.size": ("Large files", "A file is over the limit."),
    "gate.max_file_mb": ("Largest file", "In MB, or `none`."),
    "gate.commands": ("Commands", "One of the gate's commands fails on the pushed commit."),
    "packages.npm": ("npm", _REGISTRY_MODES),
    "packages.pypi": ("Python indexes", _REGISTRY_MODES),
    "packages.apt": ("apt", _REGISTRY_MODES),
    "packages.open-vsx": ("VS Code extensions", _REGISTRY_MODES),
    "packages.min_age": (
        "Minimum release age",
        "Like `7d`, or `none`. npm and Python resolvers pick an older release.",
    ),
    "model.allow": ("Allowed models", "`all`, `none`, or a list like `anthropic/claude-sonnet-*, openai/gpt-5`."),
    "model.provider_tools": ("Provider-side tools", f"`all`, `none`, or some of: {', '.join(KINDS)}."),
    "model.budget_usd": ("Budget", "Dollars a month, or `none`."),
    "model.calls_per_minute": ("Calls a minute", "A number, or `none`."),
    "model.tokens_per_minute": ("Tokens a minute", "A number, or `none`."),
}
TRAITS = {
    "github_token": "A GitHub token in the workspace",
    "model_budget": "A model budget",
    "provider_tools": "Provider-side tools",
    "push": "A push passes",
    "loosest_posture": "An agent's loosest posture",
    "attach_transfer_docker": "Attach, file transfer and Docker",
    "sudo": "sudo in the workspace",
}
_SECTIONS = ("gate", "model", "quota", "packages")


class Shown(NamedTuple):
    key: str
    title: str
    meaning: str
    value: str
    set_by: str
    choices: tuple[str, ...]
    """Empty where the value is typed."""


def section(policy: PolicyView, name: str | None) -> list[Shown]:
    """With no name, the settings that have no page of their own."""
    return [
        Shown(key, *_WORDS.get(key, (key, "")), found.value, found.set_by, _choices(SETTINGS[key]))
        for key, found in policy.settings.items()
        if (group if (group := key.partition(".")[0]) in _SECTIONS else None) == name
    ]


def _choices(setting: Setting) -> tuple[str, ...]:
    return setting.values if type(setting) is Setting else ()
