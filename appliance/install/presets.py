"""Named groups of hosts that an organisation can allow as one."""

from appliance.names import REGISTRIES as REGISTRIES

BUILT_IN = {
    "open-vsx": ["open-vsx.org", "openvsx.eclipsecontent.org"],
    "vscode": [
        "update.code.visualstudio.com",
        "vscode.download.prss.microsoft.com",
        "marketplace.visualstudio.com",
        "*.gallerycdn.vsassets.io",
    ],
    "jetbrains": [
        "download.jetbrains.com",
        "download-cf.jetbrains.com",
        "code-with-me.jetbrains.com",
        "cache-redirector.jetbrains.com",
    ],
}

ON_BY_DEFAULT = (*REGISTRIES, "open-vsx")
