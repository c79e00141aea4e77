"""The third-party packages that the installer fetches itself: each one's path in its registry, and its hash."""

from typing import NamedTuple


class Pin(NamedTuple):
    path: str
    sha256: str


# npm packages, with the files taken from each and their names among the assets.
XTERM = {
    Pin("@xterm/xterm/-/xterm-6.0.0.tgz", "908e66e04af6c8dc6b00dd3b54de088e2e81e5ed866284fd6c2fb3c2d1c7a3f6"): {
        "lib/xterm.js": "xterm.js",
        "css/xterm.css": "xterm.css",
        "LICENSE": "LICENSE",
    },
    Pin(
        "@xterm/addon-fit/-/addon-fit-0.11.0.tgz", "26003b4517a132b64e4ff228fd88a5fda3fff5e606c76093f6dcff772e9ecec0"
    ): {"lib/addon-fit.js": "addon-fit.js", "LICENSE": "LICENSE.addon-fit"},
}

# conda-forge packages, by machine: code-server, and those of its dependencies that hold a library it loads.
# `micromamba create --dry-run --json --platform PLATFORM -n any -c conda-forge code-server=VERSION` lists them.
EDITOR = {
    "x86_64": [
        Pin(
            "linux-64/code-server-4.114.0-hd6838e5_0.conda",
            "db24e3ada23b23fcb96c057f04de1f2e18e913cddd0874e6824c1a58d4318877",
        ),
        Pin(
            "linux-64/icu-78.3-py310h44b86e0_2.conda",
            "9f07834f0c546ab14d885ce0366285f61f44e326c0edd1fc63b8294e113ae432",
        ),
        Pin(
            "linux-64/libgcc-16.2.0-ha9f2e26_7.conda",
            "e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea",
        ),
        Pin(
            "linux-64/libstdcxx-16.2.0-h934c35e_7.conda",
            "fa7018298629fc429971fffd6ecba3d27a7b02e4e890d6a93ea01ffebe8cb745",
        ),
        Pin(
            "linux-64/libuv-1.52.1-h280c20c_1.conda", "67761d0206f84140047a367eaf9befe03a7e157a29ee25aee0047b40801cc6b6"
        ),
        Pin(
            "linux-64/libzlib-1.3.2-h25fd6f3_3.conda",
            "eb8a0db0aa570124f7d2a93d7c7f596e3390df5e047818d873baad32985fc736",
        ),
        Pin(
            "linux-64/nodejs-22.22.3-h273caaf_0.conda",
            "9516dbc3101c01d319286f4d8c51623b9ff7484614aafa66edcb35eccfef0b85",
        ),
        Pin(
            "linux-64/openssl-3.6.5-h781a0a9_0.conda",
            "9c1533f1cf784f0e250919c0c9762d0b0e6bc727a79290ffb7cea1ceca1d038c",
        ),
    ],
}
