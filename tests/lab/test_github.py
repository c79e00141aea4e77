"""The GitHub stand-in's own guards, each beside the case that it allows."""

import base64
import json
import os
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.lab import CommandFailed, Lab, clients
from tests.lab.commands import call
from tests.lab.github import APP_ID, APP_KEY, GIT_ENVIRONMENT, GitHub

API = "https://api.github.com"
READ, WRITE = {"contents": "read"}, {"contents": "write"}


class Visitor:
    """This machine's curl and git, in the outside world's network."""

    def __init__(self, lab, home):
        self.lab, self.home = lab, home
        self.key = serialization.load_pem_private_key(lab.run(f"cat {APP_KEY}").stdout.encode(), None)
        self.ca = Path(lab.plan.authority) / "ca.crt"

    def run(self, script, *arguments, **environment):
        resolver = f"/proc/{self.lab.plan.pid('init')}/root/etc/resolv.conf"
        inside = f"cat {resolver} >~/resolver && mount --bind ~/resolver /etc/resolv.conf && {script}"
        trust = dict.fromkeys(("GIT_SSL_CAINFO", "CURL_CA_BUNDLE", "SSL_CERT_FILE"), str(self.ca))
        return call(
            *self.lab.outside_command("unshare", "--mount", "bash", "-ec", inside, "visit", *arguments),
            env=GIT_ENVIRONMENT | trust | {"HOME": str(self.home), "GIT_TERMINAL_PROMPT": "0"} | environment,
            cwd=self.home,
        )

    def curl(self, url, *options):
        body, _, status = self.run('curl -sS -w "\\n%{http_code}" "$@"', url, *options).rpartition("\n")
        return int(status), json.loads(body) if body[:1] in ("{", "[") else body

    def api(self, method, url, secret, **fields):
        body = ("-d", json.dumps(fields)) if fields else ()
        return self.curl(url, "-X", method, "-H", f"Authorization: Bearer {secret}", *body)

    def jwt(self, key=None, issuer=APP_ID, issued=-60, expires=540):
        def encode(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        claims = {"iss": issuer, "iat": int(time.time()) + issued, "exp": int(time.time()) + expires}
        signed = b".".join(encode(json.dumps(part).encode()) for part in ({"alg": "RS256", "typ": "JWT"}, claims))
        return (signed + b"." + encode((key or self.key).sign(signed, padding.PKCS1v15(), hashes.SHA256()))).decode()

    def mint(self, owner, **fields):
        _, installation = self.api("GET", f"{API}/orgs/{owner}/installation", self.jwt())
        return self.api("POST", f"{API}/app/installations/{installation['id']}/access_tokens", self.jwt(), **fields)

    def token(self, repo, permissions):
        owner, name = repo.split("/")
        return self.mint(owner, repositories=[name], permissions=permissions)[1]["token"]

    def git_status(self, repo, service, token=None, host="github.com"):
        credential = ("-u", f"x-access-token:{token}") if token else ()
        return self.curl(f"https://{host}/{repo}.git/info/refs?service=git-{service}-pack", *credential)[0]

    def clone(self, repo, permissions):
        self.run(f"git clone https://x-access-token:{self.token(repo, permissions)}@github.com/{repo} .git-clone")
        self.run("mv .git-clone/.git . && git checkout . && printf '/.*\\n!.github\\nresolver' >.git/info/exclude")


@pytest.fixture(scope="module")
def lab():
    with Lab(installed=False, systemd=False) as running:
        yield running


@pytest.fixture
def hub(lab):
    return GitHub(lab)


@pytest.fixture
def visitor(lab, tmp_path):
    return Visitor(lab, tmp_path)


def test_only_a_fresh_jwt_from_the_apps_key_is_taken(visitor):
    def status(**changes):
        return visitor.api("GET", f"{API}/app", visitor.jwt(**changes))[0]

    assert status() == 200
    assert status(key=rsa.generate_private_key(65537, 2048)) == 401
    assert [status(expires=-1), status(expires=700), status(issued=60), status(issuer=1)] == [401, 401, 401, 404]
    assert visitor.api("GET", "https://ghe.lab.test/api/v3/app", visitor.jwt())[1]["id"] == APP_ID


def test_a_token_gets_no_more_than_the_installation_has(visitor):
    assert visitor.mint("acme")[1]["permissions"]["workflows"] == "write"
    assert visitor.mint("acme", permissions=READ)[1]["permissions"] == READ | {"metadata": "read"}
    assert visitor.mint("acme", permissions={"checks": "write"})[0] == 422
    assert visitor.mint("acme", repositories=["absent"])[0] == 422


def test_git_needs_a_token_for_that_repository_and_that_access(visitor, lab):
    reader, writer = visitor.token("acme/app", READ), visitor.token("acme/app", WRITE)
    assert [visitor.git_status("acme/app", "upload", token) for token in (reader, None)] == [200, 401]
    assert [visitor.git_status("acme/app", "receive", token) for token in (writer, reader)] == [200, 403]
    assert lab.seen()[-1]["token"]["repositories"] == ["acme/app"]
    assert visitor.git_status("globex/app", "upload", writer) == 404
    assert visitor.git_status("opensource/lib", "upload") == 200
    assert [visitor.git_status("opensource/lib", "receive", token) for token in (None, writer)] == [401, 403]


def test_an_expired_or_revoked_token_is_refused(visitor, hub):
    lasting = visitor.token("globex/app", READ)
    hub.set_token_lifetime("globex", 0)
    assert visitor.git_status("globex/app", "upload", visitor.token("globex/app", READ)) == 401
    assert visitor.git_status("globex/app", "upload", lasting) == 200
    assert visitor.api("DELETE", f"{API}/installation/token", lasting)[0] == 204
    assert visitor.git_status("globex/app", "upload", lasting) == 401


def test_the_token_based_host_takes_only_its_token(visitor, hub):
    token = urlsplit(hub.direct_url("acme/app")).password
    statuses = [visitor.git_status("acme/app", "receive", each, "gitea.lab.test") for each in (token, "wrong", None)]
    assert statuses == [200, 401, 401]


def test_a_manifests_code_works_once(visitor):
    manifest = json.dumps({"name": "Made", "url": "https://a.test", "redirect_url": "https://a.test/back"})
    form = "curl -sS -w '%{redirect_url}' --data-urlencode \"$1\" https://github.com/settings/apps/new?state=mine"
    query = parse_qs(urlsplit(visitor.run(form, f"manifest={manifest}")).query)
    assert query["state"] == ["mine"]
    conversion = f"{API}/app-manifests/{query['code'][0]}/conversions"
    _, app = visitor.curl(conversion, "-X", "POST")
    jwt = visitor.jwt(serialization.load_pem_private_key(app["pem"].encode(), None), app["id"])
    assert visitor.api("GET", f"{API}/app/installations", jwt) == (200, [])
    assert visitor.curl(conversion, "-X", "POST")[0] == 404


def test_a_push_lands_unless_upstream_refuses_it(visitor, hub):
    repo = hub.create_repo("pushing/app")
    visitor.clone(repo, WRITE)
    (visitor.home / "large").write_bytes(os.urandom(3 << 20))
    hub.refuse_refs(repo, "refs/heads/refused")
    with pytest.raises(CommandFailed, match="upstream refuses refs/heads/refused"):
        visitor.run("git add . && git commit -m large && git push origin main main:refused")
    assert hub.git(repo, "for-each-ref", "--format=%(refname) %(subject)") == "refs/heads/main large"

    with pytest.raises(CommandFailed, match="without `workflows` permission"):
        visitor.run("install -D /dev/null .github/workflows/ci.yml; git add .; git commit -m ci; git push")
    visitor.run(f"git push https://x:{visitor.token(repo, WRITE | {'workflows': 'write'})}@github.com/{repo} main")

    hub.protect(repo, "main")
    with pytest.raises(CommandFailed, match="protected branch"):
        visitor.run("git commit --allow-empty -m more && git push")
    with hub.outage("pushing"), pytest.raises(CommandFailed, match="503"):
        visitor.run("git push origin main:other")
    with hub.outage("pushing", "cut"), pytest.raises(CommandFailed):
        visitor.run("git push origin main:other")
    assert hub.git(repo, "log", "-1", "--format=%s", "other") == "more"


def test_lfs_storage_takes_only_the_header_that_the_batch_gave(visitor, hub):
    oid = visitor.run("printf content | tee object | sha256sum").split()[0]

    def batch(operation, permissions):
        asked = json.dumps({"operation": operation, "objects": [{"oid": oid, "size": 7}]})
        options = ("-u", f"x:{visitor.token('acme/app', permissions)}", "-H", "Accept: application/vnd.git-lfs+json")
        return visitor.curl("https://github.com/acme/app.git/info/lfs/objects/batch", "-d", asked, *options)

    def follow(action, *options):
        return visitor.curl(action["href"], *(f"-H{name}: {text}" for name, text in action["header"].items()), *options)

    assert batch("upload", READ)[0] == 403
    actions = batch("upload", WRITE)[1]["objects"][0]["actions"]
    assert visitor.curl(actions["upload"]["href"], "-T", "object")[0] == 403
    assert not hub.has_lfs_object("acme/app", b"content")
    assert follow(actions["upload"], "-T", "object")[0] == 200
    assert follow(actions["verify"], "-d", json.dumps({"oid": oid, "size": 7}))[0] == 200
    assert hub.has_lfs_object("acme/app", b"content")
    assert follow(batch("download", READ)[1]["objects"][0]["actions"]["download"]) == (200, "content")


def test_gh_can_do_only_what_its_token_allows(visitor, hub):
    repo = hub.create_repo("talking/app")
    hub.git(repo, "branch", "topic", hub.git(repo, "commit-tree", "-p", "main", "-m", "change", "main^{tree}"))
    hub.add_release(repo, "v1", {"notes.txt": b"released"})
    talker, merger = (visitor.token(repo, each | {"pull_requests": "write"}) for each in (READ, WRITE))

    def gh(arguments, token):
        return visitor.run(f"{clients.prefix()}/bin/gh {arguments} 2>&1 || echo failed", GH_TOKEN=token, GH_REPO=repo)

    create = "pr create --head topic --title Title --body Body"
    assert "not accessible" in gh(create, visitor.token(repo, READ))
    assert "Could not resolve" in gh(create, visitor.token("acme/app", WRITE | {"pull_requests": "write"}))
    assert gh(create, talker) == f"https://github.com/{repo}/pull/1\n"
    assert "not accessible" in gh("issue create --title Title --body Body", talker)
    assert "not accessible" in gh("api user", talker)
    assert gh("release download v1 --output -", talker) == "released"

    write = f"api -X PUT repos/{repo}/contents/new -f message=new -f content=eA=="
    assert all("not accessible" in gh(arguments, talker) for arguments in ("pr merge 1 --merge", write))
    assert hub.git(repo, "rev-list", "--count", "main") == "1"
    assert all("failed" not in gh(arguments, merger) for arguments in ("pr merge 1 --merge", write))
    assert hub.git(repo, "rev-list", "--count", "main") == "4"
    assert [(pull["title"], pull["state"]) for pull in hub.pulls(repo)] == [("Title", "merged")]
