"""Read-only registries, with real clients. One workspace runs throughout, so every setting changes under it."""

import json

import pytest
from playwright.sync_api import expect

from appliance.addresses import GATEWAY
from tests.e2e.driving import Org, eventually, fresh_name, supervise
from tests.e2e.web_driving import Person
from tests.lab.addresses import APT, NPM, PYPI, PYPI_FILES
from tests.lab.outside.services.registries import EXTENSIONS
from tests.lab.registries import extras
from tests.lab.registries.stock import Stock

DEV = "dev@packages.test"
CODE = "/.appliance/editor/bin/node /.appliance/editor/share/code-server/out/node/entry.js"
AGES = {"1.0.0": 30, "2.0.0": 1}
PUBLISH = f"""
echo '{{"name": "leak", "version": "1.0.0", "description": "SOURCECODE"}}' > package.json
echo '//{NPM}/:_authToken=STRANGERS' > .npmrc
"""


@pytest.fixture(scope="module")
def inside(lab):
    """A test that changes its organisation's policy puts that back."""
    org = Org(lab)
    org.cli(f"member add {DEV}")
    yield org.workspace(owner=DEV)
    lab.wait_until_healthy()
    org.remove()
    assert "Traceback" not in lab.run("cat /var/log/appliance/{packages,egress}.log").stdout
    eventually(lambda: org.id not in lab.run("ls /var/lib/appliance/{keys,packages}").stdout)


@pytest.fixture
def stock(lab):
    return Stock.of(lab)


def afresh(workspace, script, check=True):
    """In a new folder, with no client's cache. Returns all that it printed."""
    start = "exec 2>&1; set -e; cd $(mktemp -d); export npm_config_cache=$PWD/.npm XDG_CACHE_HOME=$PWD/.cache; "
    return workspace.run(start + script, check=check).stdout


def issuer(workspace, host):
    return workspace.run(f"curl -sv -o /dev/null https://{host}/ 2>&1 | grep issuer:").stdout


def writes(lab, since):
    return [each for each in lab.seen()[since:] if each.get("method") not in (None, "GET", "HEAD")]


def test_publishing_is_refused_with_the_reason_until_an_admin_allows_it(lab, inside):
    org, since = inside.org, len(lab.seen())
    assert f"appliance: {NPM} is read-only from this workspace" in afresh(inside, PUBLISH + "npm publish", check=False)
    assert "is read-only" in inside.run("appliance why").stdout
    org.event("package.refuse", method="PUT", host=NPM, actor=DEV)
    assert not any(word in str(lab.seen()[since:]) for word in ("SOURCECODE", "STRANGERS"))

    assert "--accept-risk" in org.cli("policy set packages.npm publish", check=False).stderr
    org.cli("policy set packages.npm publish --accept-risk")
    assert "+ leak@1.0.0" in afresh(inside, PUBLISH + "npm publish")
    (upload,) = writes(lab, since)
    assert "SOURCECODE" in upload["body"] and upload["headers"]["authorization"] == "Bearer STRANGERS"
    org.event("package.publish", bytes_out=upload["size"])
    org.event("policy.set", key="packages.npm", after="publish")
    org.cli(f"policy set packages.npm read-only --member {DEV}")
    assert "is read-only" in inside.run(f"curl -s -T /etc/hostname https://{NPM}/leak").stdout
    org.cli(f"policy unset packages.npm --member {DEV}")
    org.cli("policy unset packages.npm")


def test_every_way_in_is_read_only(lab, inside):
    org, since = inside.org, len(lab.seen())
    direct = "--noproxy '*'"
    ways = [
        *(f"{how} {scheme}://{host}" for how in ("", direct) for scheme, host in (("https", NPM), ("http", APT))),
        *(f"https://{NPM.upper()}.", f"{direct} https://{PYPI}.", f"http://{NPM.upper()}.", f"-p http://{APT}"),
        *(f"-p http://{NPM}:443", f"-p -H 'Host: {NPM}' http://allowed.test", f"--http1.0 https://{PYPI_FILES}"),
        f"{direct} --resolve {NPM}:443:{GATEWAY} https://{NPM}",
    ]
    other_ports = [f"{how} {scheme}://{NPM}:7007" for how in ("", "-p", direct) for scheme in ("http", "https")]

    def refused(ways):
        said = inside.run("; ".join(f"curl -sS -T /etc/hostname {way}/leak 2>&1" for way in ways), check=False).stdout
        assert [("is read-only" in line) for line in said.splitlines()] == [True] * len(ways), said

    refused(ways)
    for preset in ("npm", "pypi", "apt"):
        org.cli(f"egress revoke --preset {preset}")
    org.cli("policy set egress.mode observe")
    refused(ways + other_ports)
    org.cli("policy unset egress.mode")
    org.cli(f"egress allow '*.lab.test' {NPM}:7007")
    refused(ways + other_ports)
    assert writes(lab, since) == [] and not any(each["kind"] == "echo" for each in lab.seen()[since:])
    assert inside.run("curl -sS -d through https://allowed.test/echo").stdout == "through"
    org.cli(f"egress revoke '*.lab.test' {NPM}:7007")
    for preset in ("npm", "pypi", "apt"):
        org.cli(f"egress allow --preset {preset}")


def test_only_registries_are_decrypted_and_turning_that_back_on_cuts_the_tunnels(inside):
    org = inside.org
    assert f"appliance packages for {org.id}" in issuer(inside, NPM)
    assert "Appliance lab CA" in issuer(inside, "allowed.test")
    inside.run(
        f"curl --cacert /usr/local/share/ca-certificates/appliance-0.crt --capath /none https://{NPM}", check=False
    )
    eventually(lambda: "did not trust the organisation's CA" in inside.run("appliance why").stdout)
    org.cli("policy set packages.npm tunnel --accept-risk")
    assert ("Appliance lab CA" in issuer(inside, NPM), org.id in issuer(inside, PYPI)) == (True, True)
    org.event("policy.risk", key="packages.npm", value="tunnel")
    tunnel = inside.spawn(
        f"exec 3<>/dev/tcp/{GATEWAY}/3128; printf 'CONNECT {NPM}:443 HTTP/1.1\\r\\n\\r\\n' >&3; cat <&3"
    )
    assert b" 200 " in tunnel.stdout.readline()
    org.cli("policy unset packages.npm")
    tunnel.wait(5)
    org.event("egress.close", host=NPM, reason=f"cut: decryption was turned on for {NPM}")


def test_clients_trust_it_with_no_set_up_and_lock_files_keep_their_addresses(lab, inside):
    since = len(lab.seen())
    https_apt = "sudo sed -i s,http:,https:, $(find /etc/apt/sources.list* -type f)"
    said = afresh(
        inside,
        f"""
        echo '{{}}' > package.json; npm install @types/ms; cat package-lock.json; rm -r .npm; npm ci
        python3 -m venv --without-pip v; pip --python v/bin/python install six
        sudo pip download six; sudo env -i pip download --no-cache-dir -d bare six
        sudo env -i PATH=/usr/bin npm pack is-number
        {https_apt}; sudo apt-get update --error-on=any; sudo apt-get update; sudo apt-get install -y hello; hello
        """,
    )
    assert f'"resolved": "https://{NPM}/@types/ms/-/ms-' in said and said.endswith("Hello, world!\n")
    assert "found 0 vulnerabilities" in said
    assert {each["path"] for each in writes(lab, since)} == {"/-/npm/v1/security/advisories/bulk"}
    fetched = [each["path"] for each in lab.seen()[since:] if each.get("path", "").endswith((".tgz", ".whl", ".deb"))]
    assert len(fetched) == len(set(fetched)) == 4
    for package, registry in (("@types/ms", "npm"), ("SIX", "pypi"), ("apt:hello", "apt")):
        (row,) = inside.org.json(f"packages who {package}")
        assert (row["registry"], row["member"], row["workspace"]) == (registry, DEV, inside.name)
    assert len(lab.run(f"ls /var/lib/appliance/packages/{inside.org.id}").stdout.split()) >= 4


def test_resolvers_pick_an_older_version_and_a_lock_file_is_told_why_not(lab, inside, stock):
    org, name = inside.org, fresh_name("lib")
    stock.npm(name, AGES)
    wheels = stock.pypi(name, AGES)
    install = f"echo '{{}}' > package.json; npm install --no-audit {name}; npm ls; pip download {name}"

    def picks(version):
        said = afresh(inside, f"{install}; mkdir -p ~/locked; cp -n package*.json ~/locked")
        assert f"-- {name}@{version}" in said.replace("─", "-") and f"Saved ./{name}-{version}" in said, said
        return said

    def refusals(reason):
        said = afresh(inside, f"cp ~/locked/* .; ! npm ci; ! pip download {wheels['2.0.0']}")
        assert all(any(client in line and reason in line for line in said.splitlines()) for client in ("npm", "ERROR"))

    picks("2.0.0")
    org.cli(f"packages block {name}@2.0.0 --reason 'it steals keys'")
    assert "it steals keys" in picks("1.0.0")
    refusals(f"{name}@2.0.0 is blocked by the organisation: it steals keys")
    org.cli(f"packages unblock {name}@2.0.0")
    org.cli("policy set packages.min_age 7d")
    picks("1.0.0")
    refusals("the minimum age is 7d")
    org.cli(f"packages exempt {name}")
    picks("2.0.0")
    org.cli("policy unset packages.min_age")
    assert [(each["kind"], each["in_force"]) for each in org.events("policy.package")][-3:] == [
        ("block", True), ("block", False), ("exempt", True)
    ]  # fmt: skip

    def who():
        return [(each["registry"], each["version"], each["times"]) for each in org.json(f"packages who {name}@2.0.0")]

    assert who() == [("pypi", "2.0.0", 2), ("npm", "2.0.0", 2)]
    assert json.loads(lab.run(f"appliance packages who {name} --org globex --json").stdout) == []


def test_a_private_registrys_login_stays_on_the_host(inside, stock):
    name = f"@private/{fresh_name('lib')}"
    stock.npm(name, AGES, login="Bearer LABSECRET-npm")
    assert "appliance packages login" in afresh(inside, f"npm view {name}", check=False)
    inside.org.cli(f"packages login https://{NPM}/", stdin="\ufeffLABSECRET-npm\r\n")
    said = afresh(inside, f"npm install --loglevel silly {name}; env; cat /run/appliance/*.*  || true")
    assert "added 1 package" in said and "LABSECRET" not in said
    assert "not a package registry" in inside.org.cli("packages login allowed.test", stdin="x", check=False).stderr
    inside.org.cli(f"packages logout {NPM}")
    assert "answered 401" in inside.fetch(f"https://{NPM}/{name}")


def test_vs_code_installs_an_extension_and_none_can_be_published(lab, inside, stock):
    name, since = fresh_name("ext"), len(lab.seen())
    stock.extension(name)
    said = afresh(inside, f"{CODE} --user-data-dir data --extensions-dir extensions --install-extension lab.{name}")
    assert "successfully installed" in said
    assert [each["version"] for each in inside.org.json(f"packages who open-vsx:lab.{name}")] == ["1.0.0"]
    assert "is read-only" in inside.run(f"curl -s -d source 'https://{EXTENSIONS}/api/-/publish?token=x'").stdout
    assert {each["path"] for each in writes(lab, since)} == {"/vscode/gallery/extensionquery"}


def test_a_registry_is_out_of_reach_while_the_package_proxy_is_down(lab, inside):
    supervise(lab, "stop", "packages")
    try:
        assert "the package proxy is not answering" in inside.fetch(f"http://{APT}/dists/")
        assert inside.fetch("https://allowed.test/hello") == "hello\n"
    finally:
        supervise(lab, "start", "packages")
    lab.wait_until_healthy()
    assert "is-number" in inside.fetch(f"https://{NPM}/is-number")


def test_hostd_gives_running_workspaces_the_current_bundle_when_it_starts(lab, inside):
    bundle = f"/run/appliance/workspaces/{inside.id}/runtime/ca-bundle.crt"
    lab.run(f"cp /etc/appliance/ca-bundle.crt {bundle}")
    assert "certificate" in inside.fetch(f"https://{NPM}/is-number")
    supervise(lab, "restart", "hostd")
    lab.wait_until_healthy()
    assert '"is-number"' in inside.fetch(f"https://{NPM}/is-number")


def test_the_console_lists_who_fetched_a_release_and_blocks_it(inside, stock, browser):
    org, name = inside.org, fresh_name("lib")
    address = stock.pypi(name, AGES)["2.0.0"]
    inside.run(f"curl -sSfo /dev/null {address}")
    page = browser.window(Person.invited(org, "admin@packages.test", "admin"))
    page.goto(f"/orgs/{org.name}/packages")
    page.get_by_label("Package").fill(f"{name}==2.0")
    page.get_by_role("button", name="Look").click()
    expect(page.locator("#fetches")).to_contain_text(DEV)
    page.locator("#fetches").get_by_role("button", name="Block").click()
    page.locator("#confirm").get_by_role("button", name="Block").click()
    expect(page.locator("#toast")).to_have_text("Blocked.")
    assert "is blocked" in inside.fetch(address)
    page.get_by_role("link", name="Rules and registries").click()
    page.locator("#rules tr", has_text=f"pypi:{name}@2.0.0").get_by_role("button", name="Remove").click()
    expect(page.locator("#toast")).to_have_text("Removed.")
    inside.run(f"curl -sSfo /dev/null {address}")


@pytest.fixture(scope="module")
def other_clients(lab, inside):
    Stock.of(lab).arrange({"folders": [str(extras.clients(["uv==0.9.*"], ["yarn@1.22.22", "pnpm@9.15.9"]))]})
    inside.run("pip install -q --no-compile uv && npm install -g --no-audit yarn pnpm")


def test_uv_yarn_and_pnpm_work_with_no_set_up(lab, inside, stock, other_clients):
    name, since = fresh_name("lib"), len(lab.seen())
    stock.npm(f"@scope/{name}", AGES)
    stock.pypi(name, AGES)
    inside.org.cli(f"packages block {name}@2.0.0 @scope/{name}@2.0.0")
    said = afresh(
        inside, f"uv init -q --bare --name p; uv add {name}; cat uv.lock; sudo $(which uv) pip install --target t six"
    )
    assert f"https://{PYPI_FILES}/packages/{name}-1.0.0" in said and "+ six==" in said
    for client, lock in (("yarn", "yarn.lock"), ("pnpm", "pnpm-lock.yaml")):
        said = afresh(inside, f"{PUBLISH}{client} add @scope/{name}; cat {lock}; cat node_modules/@*/*/*.json")
        assert said.endswith('"version": "1.0.0"}') and f"@scope/{name}" in said
    assert "No known vulnerabilities" in afresh(inside, f"{PUBLISH}pnpm add @scope/{name}; pnpm audit")
    assert "is read-only" in afresh(
        inside, f"pip download {name}; uv publish --publish-url https://{PYPI}/ -t x *.whl", check=False
    )
    assert "STRANGERS" not in str(lab.seen()[since:])


@pytest.mark.long
def test_poetry_resolves_an_older_version_and_twine_is_told_why_not(inside, stock, other_clients):
    name = fresh_name("lib")
    stock.pypi(name, AGES)
    stock.arrange({"folders": [str(extras.clients(["poetry==2.*", "twine==6.*"]))]})
    inside.run("python3 -m venv ~/tools && ~/tools/bin/pip install -q poetry twine", timeout=300)
    inside.org.cli(f"packages block {name}@2.0.0")
    # poetry knows no mirror but those that a project names.
    project = f"poetry init -n --name p; poetry source add lab https://{PYPI}/simple/; poetry add {name}"
    assert f"Installing {name} (1.0.0)" in afresh(inside, f"PATH=~/tools/bin:$PATH; {project}")
    upload = f"~/tools/bin/twine upload --repository-url https://{PYPI}/legacy/ -u x -p y *.whl"
    assert "read-only" in afresh(inside, f"pip download {name}; {upload}", check=False)
    for client in ("yarn publish --non-interactive", "pnpm publish --no-git-checks"):
        assert "is read-only" in afresh(inside, PUBLISH + client, check=False)
    inside.run("sudo update-ca-certificates")
    assert "is-number" in inside.run(f"env -i curl -sS https://{NPM}/is-number").stdout
