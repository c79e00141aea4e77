"""Where each credential lives, where it passes, and by leaving a place out, where it never goes."""

from typing import NamedTuple


class Custody(NamedTuple):
    title: str
    summary: str
    lives: dict[str, str]
    passes: dict[str, str]


_STORED = "On disk, where only root can read it"
_TYPED = {"browser": "Once, as it is typed in. No page shows it again", "door": "Once, on its way to the store"}


def credentials(token_in_workspace: bool) -> dict[str, Custody]:
    """`token_in_workspace` is the one thing here that a profile changes."""
    mounted = {"workspace": "A read-only one for its own repositories, under this profile"}
    carried = dict.fromkeys(("network", "firewall", "egress"), "Only if a workspace sends its own to an allowed host")
    carried |= dict.fromkeys(("door", "browser"), "Only if a workspace prints its own, or someone downloads that")
    return {
        "model-key": Custody(
            "Model provider key",
            "A workspace calls the model proxy with a key that works nowhere else. The proxy swaps in the real one.",
            {"store": _STORED, "brokers": "In the model proxy's memory"},
            _TYPED | {"outside": "Sent to its own provider only"},
        ),
        "github-token": Custody(
            "GitHub token",
            "This profile puts a one-hour, read-only token in the workspace. One that can write stays in the broker."
            if token_in_workspace
            else "Under this profile git and gh work through the broker, and no token enters a workspace.",
            {"brokers": "In the git broker's memory, for an hour"} | (mounted if token_in_workspace else {}),
            {"store": "Minted here, with the App's key", "outside": "Sent to GitHub by the broker"}
            | (carried if token_in_workspace else {}),
        ),
        "app-key": Custody(
            "GitHub App key",
            "Root signs with it to mint tokens. Even the git broker never reads it.",
            {"store": _STORED},
            {
                "browser": "Once, if you upload an existing App's key",
                "door": "Once, on its way to the store",
                "outside": "GitHub made it, and is never sent it",
            },
        ),
        "git-token": Custody(
            "Other git host's token",
            "For a git host with no App. The broker adds it to requests that a grant allows.",
            {"store": _STORED, "brokers": "In the git broker's memory"},
            _TYPED | {"outside": "Sent to its own git host only"},
        ),
        "signing-key": Custody(
            "Record signing key",
            "Root signs checkpoints and commit labels on request. The daemon that writes the record cannot read it.",
            {"store": "Made here, and never leaves"},
            {},
        ),
        "session": Custody(
            "Your session",
            "Its cookie is for the console's host alone. Editors and previews have origins of their own.",
            {"browser": "In a cookie that no script can read"},
            {"door": "Checked on every request. The host stores only its hash"},
        ),
    }
