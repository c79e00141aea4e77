"""A repository's details, contents, refs, releases and checks by REST, and the hosts that serve its files."""

import base64
import secrets
from pathlib import PurePosixPath
from urllib.parse import quote

from tests.lab.outside.services.github import rest, state
from tests.lab.outside.services.github.exchange import Refusal
from tests.lab.outside.services.github.plumbing import DEFAULT_BRANCH, Bare
from tests.lab.outside.services.github.rest import Reply
from tests.lab.outside.services.github.sites import ENTERPRISE

routes = rest.Routes()
BYTES = "application/octet-stream"
ENTERPRISE_VERSION = "3.17.0"


@routes.add("GET", "/|/meta")
def show_root(exchange):
    if exchange.scheme:
        exchange.hub.valid_token(exchange.secret)
    version = {"installed_version": ENTERPRISE_VERSION} if exchange.site is ENTERPRISE else {}
    return {"current_user_url": f"{exchange.site.api}/user", **version}


@routes.in_repository("GET", "", "metadata")
def show_repository(exchange, repository):
    return rest.describe_repository(exchange.site, repository) | {"temp_clone_token": temp_clone_token(repository)}


def temp_clone_token(repository):
    return f"LABSECRET{secrets.token_hex(10).upper()}" if repository.private else ""


@routes.in_repository("GET", "/readme", "contents")
def show_readme(exchange, repository):
    return show_file(exchange, repository, "README.md")


@routes.in_repository("GET", "/contents(?:/(.*))?", "contents")
def show_file(exchange, repository, path):
    bare, ref, path = Bare(exchange.hub, repository), exchange.query.get("ref", DEFAULT_BRANCH), path or ""
    if not (oid := bare.resolve(f"{ref}:{path}")):
        raise Refusal(404, "Not Found")
    if bare.text("cat-file", "-t", oid) == "tree":
        entries = [line.split(maxsplit=3)[1:] for line in bare.text("ls-tree", "-z", oid).split("\0") if line]
        return [
            _describe_entry(exchange, repository, ref, PurePosixPath(path, name), kind, child)
            for kind, child, name in entries
        ]
    content = bare.read("cat-file", "blob", oid)
    if "raw" in exchange.headers.get("Accept", ""):
        return Reply(200, content, content_type="application/vnd.github.raw")
    encoded = {"size": len(content), "encoding": "base64", "content": base64.encodebytes(content).decode()}
    return _describe_entry(exchange, repository, ref, PurePosixPath(path), "blob", oid) | encoded


def _describe_entry(exchange, repository, ref, path, kind, oid):
    entry = {"name": path.name, "path": str(path), "sha": oid}
    if kind != "blob":
        return entry | {"type": "dir", "download_url": None}
    location = f"/{repository.full_name}/{ref}/{path}"
    url = f"https://{exchange.site.raw_host}{quote(location)}"
    if repository.private:
        url += f"?token={exchange.hub.issue_ticket('GET', f'https://{exchange.site.raw_host}{location}', oid)}"
    return entry | {"type": "file", "download_url": url}


def answer_for_raw_files(exchange):
    owner, name, ref, path = [*exchange.path.split("/", 4)[1:], "", "", ""][:4]
    if not (repository := exchange.hub.repository(f"{owner}/{name}")):
        raise Refusal(404, "404: Not Found")
    if "token" in exchange.query:
        exchange.hub.redeem_ticket(exchange.query["token"], exchange)
    elif not state.may(exchange.token, repository, "contents", "read"):
        raise Refusal(404, "404: Not Found")
    bare = Bare(exchange.hub, repository)
    if not (oid := bare.resolve(f"{ref}:{path}")):
        raise Refusal(404, "404: Not Found")
    exchange.reply(200, bare.read("cat-file", "blob", oid))


@routes.in_repository("PUT", "/contents/(.+)", "contents")
def write_file(exchange, repository, path):
    message, content = rest.required(exchange, "message", "content")
    bare, branch = Bare(exchange.hub, repository), exchange.fields.get("branch", DEFAULT_BRANCH)
    state.require_for_writing(exchange.token, repository, [path])
    if (replaced := bare.resolve(f"{branch}:{path}")) and rest.required(exchange, "sha") != [replaced]:
        raise Refusal(409, f"{path} does not match {exchange.fields['sha']}")
    oid = bare.commit_files(branch, message, {path: base64.b64decode(content)})
    written = _describe_entry(exchange, repository, branch, PurePosixPath(path), "blob", bare.resolve(f"{oid}:{path}"))
    return Reply(200 if replaced else 201, {"content": written, "commit": {"sha": oid}})


@routes.in_repository("GET", "/git/refs?/(.+)", "contents")
def show_ref(exchange, repository, name):
    if not (oid := Bare(exchange.hub, repository).resolve(f"refs/{name}")):
        raise Refusal(404, "Not Found")
    return {"ref": f"refs/{name}", "object": {"sha": oid, "type": "commit"}}


@routes.in_repository("POST", "/git/refs", "contents")
def create_ref(exchange, repository):
    ref, oid = rest.required(exchange, "ref", "sha")
    Bare(exchange.hub, repository).create_ref(ref, oid)
    return Reply(201, show_ref(exchange, repository, ref.removeprefix("refs/")))


@routes.in_repository("DELETE", "/git/refs/(.+)", "contents")
def delete_ref(exchange, repository, name):
    Bare(exchange.hub, repository).text("update-ref", "-d", show_ref(exchange, repository, name)["ref"])
    return Reply(204)


@routes.in_repository("GET", "/commits/(.+)/check-runs", "checks")
def list_check_runs(exchange, repository, revision):
    oid = Bare(exchange.hub, repository).resolve(revision)
    runs = [run for run in repository.check_runs if run["head_sha"] == oid]
    return {"total_count": len(runs), "check_runs": runs}


@routes.in_repository("GET", "/releases", "contents")
def list_releases(exchange, repository):
    return rest.page_of(exchange, [_describe_release(exchange, repository, each) for each in repository.releases[::-1]])


@routes.in_repository("GET", r"/releases/(latest|\d+|tags/.+)", "contents")
def show_release(exchange, repository, wanted):
    for release in reversed(repository.releases):
        if wanted in ("latest", str(release.id), f"tags/{release.tag}"):
            return _describe_release(exchange, repository, release)
    raise Refusal(404, "Not Found")


@routes.in_repository("GET", r"/releases/assets/(\d+)", "contents")
def show_asset(exchange, repository, number):
    asset = next((each for release in repository.releases for each in release.assets if each.id == int(number)), None)
    if not asset:
        raise Refusal(404, "Not Found")
    if BYTES not in exchange.headers.get("Accept", ""):
        return _describe_asset(exchange, repository, asset)
    url = f"https://{exchange.site.assets_host}/release-asset/{repository.id}/{asset.id}"
    return Reply(302, headers={"Location": f"{url}?sp=r&sig={exchange.hub.issue_ticket('GET', url, asset)}"})


def answer_for_assets(exchange):
    # An older gh sends its enterprise token to every host but GitHub's.
    if exchange.scheme and exchange.site is not ENTERPRISE:
        raise Refusal(400, "Only one authentication mechanism is allowed.")
    exchange.reply(200, exchange.hub.redeem_ticket(exchange.query.get("sig"), exchange).content, BYTES)


def _describe_release(exchange, repository, release):
    return {
        "id": release.id,
        "tag_name": release.tag,
        "name": release.tag,
        "draft": False,
        "prerelease": False,
        "created_at": release.created_at,
        "published_at": release.created_at,
        "url": f"{exchange.site.api}/repos/{repository.full_name}/releases/{release.id}",
        "assets": [_describe_asset(exchange, repository, asset) for asset in release.assets],
    }


def _describe_asset(exchange, repository, asset):
    url = f"{exchange.site.api}/repos/{repository.full_name}/releases/assets/{asset.id}"
    return {"id": asset.id, "name": asset.name, "size": len(asset.content), "state": "uploaded", "url": url}
