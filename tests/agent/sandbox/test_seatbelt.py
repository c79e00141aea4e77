"""Seatbelt itself runs only on macOS. This reads the rules that it would be given, of which the last match decides."""

import re

from appliance.agent.executor import Confinement
from appliance.agent.sandbox import seatbelt
from appliance.agent.sandbox.places import Places
from appliance.agent.sandbox.warden.guard import within


def test_the_profile_allows_the_workspace_but_for_what_is_protected(site):
    site.root = site.top / 'a ") b'
    site.put("file")
    site.sh("git init -q")
    places = Places.find(site.root, site.config, site.state)
    confinement = Confinement("workspace-write", protected=("*.lock", "docs/**/*.md", "vault/"))
    _, profile, *rest = seatbelt.arguments(places, places.guard(confinement.protected), confinement, "/scratch")
    values = dict(word[2:].split("=", 1) for word in rest if word.startswith("-D"))

    def writable(path):
        verdict = "deny"
        for said, test, name in re.findall(r'\((\w+) (?:file-read\* )?file-write\* \((\w+) \(param "(\w+)', profile):
            if re.search(values[name], str(path)) if test == "regex" else within(str(path), values[name]):
                verdict = said
        return verdict == "allow"

    allowed = ["file", ".git/index", ".git/refs/heads/config", "a.locks", "docs/a.txt", "/scratch/a"]
    refused = [".git", ".git/hooks/a", "b/.GIT/config", ".appliance/a", "d/a.lock", "docs/a/b.md", "vault/a", "/etc/a"]
    assert [path for path in [*allowed, *refused, site.state / "a"] if writable(site.root / path)] == allowed
    assert profile.count("(") == profile.count(")")
    assert "remote ip" not in profile
    assert not any("(?" in value for value in values.values())
