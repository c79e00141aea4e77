"""Named groups of hosts that an organisation can allow as one."""

from appliance.names import REGISTRIES

# These take their hosts from the image's clients at install time, so that a company mirror just works.
DISCOVERED = ("npm", "pypi", "apt")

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

# Only hosts that are kept read-only: by default, none takes an upload.
ON_BY_DEFAULT = REGISTRIES
