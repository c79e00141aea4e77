"""Serving any other read. A package's description loses what is blocked or too new, so a resolver picks another."""

import re
import time
from functools import partial
from typing import IO, NamedTuple

from appliance.packages import headers as known
from appliance.packages import npm, pypi
from appliance.packages.documents import LARGEST_DOCUMENT, inflated, read_document
from appliance.packages.listings import Document, Listing, looks_packaged
from appliance.packages.locations import Location
from appliance.policy.packages import PackagePolicy, Refused, Terms
from daemons.common.streams import only
from daemons.packages import catalogue, files, upstream
from daemons.packages.call import Call
from daemons.packages.spools import pieces_of

_TEXT = re.compile(r"$|text/(html|plain)|.*(json|html)$")
_SUITE = re.compile(r"(.*/dists/.+/)InRelease")
_PROJECT = re.compile(r"(.*/)[\w.-]+/", re.ASCII)


class _Verdict(NamedTuple):
    is_document: bool
    undated: tuple[str, set[str]] | None = None
    """Its registry, and the keys whose dates are needed first."""
    withheld: list[Refused] = []
    rewritten: IO[bytes] | None = None


async def serve(call: Call) -> None:
    guest, path = call.guest, call.location.plain_path
    location = call.location._replace(query=known.kept_query(path, call.query))
    asked = known.for_reading(call.headers)
    if call.publishes and call.origin.secure and "authorization" in call.headers:
        # Publishing begins with reads that ask who the publisher is.
        call.require(call.require_publishing)
        asked["authorization"] = call.headers["authorization"]
    service = "npm" in call.registries and known.NPM_SERVICE.fullmatch(path)
    # npm sends back what it reads so, and a version that it was not shown would be unpublished.
    editing = call.publishes and "write=true" in location.query
    judged = not (service or editing) and guest.policy.may_concern(guest.terms, call.registries, path)
    if judged:
        # A copy that the client has kept may list what is now withheld.
        asked = known.leaving_out(asked, *known.CONDITIONS, *known.RANGES)
    for logged_in in (True, False):
        async with upstream.read(guest, location, asked, call.method, follow=False, logged_in=logged_in) as answer:
            reply = answer.reply
            screened = answer.privileged and not (service and reply.content_type == "application/json")
            await files.admit_redirected(call, answer)
            if reply.status in (200, 304):
                _note_index(call)
            textual = _TEXT.match(reply.content_type)
            if call.method == "HEAD" or reply.status >= 300 or not (screened or (judged and textual)):
                await call.pass_on(reply, answer.source)
                return
            # What the login gave is dropped if it is no package's: it may be the account's own tokens.
            if await _pass_on_whole(call, answer, screened):
                return


def _note_index(call: Call) -> None:
    """A project may use an index or a suite that the image does not, and its files' hashes are to be found there."""
    for registry, pattern in (("apt", _SUITE), ("pypi", _PROJECT)):
        if registry in call.registries and (found := pattern.fullmatch(call.location.path)):
            call.guest.proxy.memory.saw_index(call.guest.gateway.id, registry, call.location._replace(path=found[1]))


def _objections(
    policy: PackagePolicy, terms: Terms, document: Document, dates: Listing | None
) -> dict[str, Refused] | set[str]:
    """By key, or else the keys whose dates must be found first."""
    listing, now = document.listing(), time.time()
    releases = {key: release for key in listing if (release := document.release(key))}
    undated = {
        key for key, each in releases.items() if listing[key].released is None and policy.needs_date(terms, each)
    }
    if undated and dates is None:
        return undated
    listing |= {key: dates[key] for key in undated if dates and key in dates}
    return {
        key: refusal
        for key, release in releases.items()
        if (refusal := policy.objection(terms, release, listing[key].released, now))
    }


def _judge(call: Call, spool: IO[bytes], encoding: str, dates: Listing | None) -> _Verdict:
    """On a thread. It keeps nothing that is large in memory once it returns."""
    guest = call.guest
    spool.seek(0)
    if not encoding and looks_packaged(spool.read(64)):
        return _Verdict(True)
    spool.seek(0)
    content = inflated(spool.read(), encoding, LARGEST_DOCUMENT)
    if (document := read_document(call.registries, content)) is None:
        return _Verdict(looks_packaged(content))
    objections = _objections(guest.policy, guest.terms, document, dates)
    if isinstance(objections, set):
        return _Verdict(True, (document.registry, objections))
    if not objections:
        return _Verdict(True)
    withheld = list(objections.values())
    if (left := document.without(objections.keys())) is None:
        raise withheld[0]
    rewritten = guest.proxy.spools.new()
    rewritten.write(left)
    return _Verdict(True, None, withheld, rewritten)


async def _dates(call: Call, page: Location, registry: str, keys: set[str]) -> Listing:
    if registry == "pypi":
        return (await catalogue.described(call.guest, registry, page, pypi.DATED, keys)).listing
    # One version's description has no date, and lies one step below that of its package.
    above, _, last = page.path.rpartition("/")
    pages = [page, *[page._replace(path=above)] * (len(keys) == 1 and above != "" and "%2f" not in last.lower())]
    for each in pages:
        listing = (await catalogue.described(call.guest, registry, each, npm.DATED, keys)).listing
        if any(listed.released for listed in listing.values()):
            return listing
    return {}


async def _pass_on_whole(call: Call, answer: upstream.Answer, screened: bool) -> bool:
    guest, reply, spools = call.guest, answer.reply, call.guest.proxy.spools
    headers = only(reply.headers, *known.ANSWERED)
    with spools.new() as spool:
        size = await spools.fill(spool, reply.body(), LARGEST_DOCUMENT)
        judge = partial(_judge, call, spool, headers.get("content-encoding", ""))
        verdict = await spools.work(size, guest.parsing, partial(judge, None))
        if verdict.undated:
            dates = await _dates(call, call.location, *verdict.undated)
            verdict = await spools.work(size, guest.parsing, partial(judge, dates))
        if screened and not verdict.is_document:
            return False
        with verdict.rewritten or spool as content:
            if verdict.rewritten:
                size, notice = content.tell(), _notice(verdict.withheld)
                guest.report(call.origin.host, call.origin.port, notice, askable=False)
                headers = only(headers, "content-type", "vary") | {"cache-control": "no-store"}
                headers["npm-notice"] = re.sub(r"[^ -~]", "?", f"appliance: {notice}")[:1000]
            await call.answer(reply.status, headers | {"content-length": str(size)}, pieces_of(content, range(size)))
    return True


def _notice(withheld: list[Refused]) -> str:
    others = len({each.release for each in withheld}) - 1
    return f"{withheld[-1]}" + f" ({others:,} more of its versions {'is' if others == 1 else 'are'} withheld)" * bool(
        others
    )
