from appliance.install.host.apt_sources import Source, choose, read_sources

MAIN = ("main",)
STANZAS = """\
Types: deb deb-src
# A comment inside a stanza
URIs: https://user:TO%40KEN@mirror.test/debian/
Suites: bookworm bookworm-updates
Components: main contrib
Signed-By: /usr/share/keyrings/archive.gpg

Types: deb
URIs: http://off.test/debian
Suites: bookworm
Components: main
Enabled: no
"""
LINES = """\
# deb http://commented.test/debian bookworm main
deb [arch=amd64 signed-by=/keys/security.gpg] http://security.test/debian bookworm-security main # why
deb-src http://sources.test/debian bookworm main
deb file:///srv/debian bookworm main
deb cdrom:[Debian 12]/ bookworm main
"""


def test_both_formats_are_read_and_the_login_is_kept_apart(machine):
    files = {"sources.list": LINES, "sources.list.d/a.sources": STANZAS, "sources.list.d/b.list.save": LINES}
    security, main, updates = read_sources(machine(files))
    assert security == Source("http://security.test/debian", "bookworm-security", MAIN, "/keys/security.gpg")
    assert (updates.suite, main.login) == ("bookworm-updates", ("user", "TO@KEN"))
    assert main.stanza() == (
        "Types: deb\nURIs: https://mirror.test/debian\nSuites: bookworm\nComponents: main contrib\n"
        "Signed-By: /usr/share/keyrings/archive.gpg\n"
    )
    assert "KEN" not in repr(main)


def test_a_cloud_images_mirror_list_is_followed(machine):
    root = machine({"mirrors.list": "# nearest first\nhttps://near.test/debian\tpriority:1\n"})
    machine({"sources.list": f"deb mirror+file://{root}/mirrors.list bookworm main"})
    assert read_sources(root) == [Source("https://near.test/debian", "bookworm", MAIN)]


VENDOR = Source("https://vendor.test", "bookworm", MAIN)
DEBIAN = Source("http://mirror.test/debian", "bookworm", MAIN)
SECURITY = Source("http://mirror.test/security", "bookworm-security", MAIN)
UNSTABLE = Source("http://mirror.test/debian", "sid", MAIN)
RELEASES = {(each.address, each.suite): ("Debian", each.suite) for each in (DEBIAN, SECURITY, UNSTABLE)}


def test_only_this_release_of_the_distribution_is_chosen():
    releases = RELEASES | {(VENDOR.address, VENDOR.suite): ("Vendor", "bookworm")}
    assert choose([VENDOR, UNSTABLE, DEBIAN, SECURITY, DEBIAN], releases, "bookworm", {}) == [DEBIAN, SECURITY]


def test_a_mirror_with_its_own_origin_is_told_from_a_vendor():
    assert choose([VENDOR, DEBIAN, SECURITY], {}, "bookworm", {}) == [DEBIAN, SECURITY]
    assert choose([DEBIAN, VENDOR], {}, "bookworm", {}) == [DEBIAN]


def test_a_stated_mirror_gets_neither_the_old_login_nor_its_trust():
    private = Source(DEBIAN.address, "bookworm", MAIN, trusted=True, login=("user", "TOKEN"))
    stated, security = choose([private, SECURITY], RELEASES, "bookworm", {"apt": "https://stated.test"})
    assert (stated.address, stated.login, stated.trusted, security) == ("https://stated.test", None, False, SECURITY)


def test_ubuntu_gets_universe_and_one_mirror_for_all_pockets():
    sources = [Source("http://mirror.test", suite, MAIN) for suite in ("noble", "noble-security", "noble-proposed")]
    releases = {(each.address, each.suite): ("Ubuntu", "noble") for each in sources}
    assert choose(sources, releases, "noble", {"apt": "http://stated.test"}) == [
        Source("http://stated.test", suite, ("main", "universe")) for suite in ("noble", "noble-security")
    ]
