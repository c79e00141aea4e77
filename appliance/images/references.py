"""How people name images: in a registry, or among their organisation's."""

import re

from appliance.errors import Invalid

LOCAL = "localhost/"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST = r"[A-Za-z0-9][A-Za-z0-9.-]*(?::[0-9]{1,5})?"
_REFERENCE = re.compile(
    rf"(?:{_HOST}/)?{_PART}(?:/{_PART})*(?P<tag>:\w[\w.-]{{0,127}})?(?P<digest>@sha256:[0-9a-f]{{64}})?", re.ASCII
)
_OWN = re.compile(rf"(?:{LOCAL})?([a-z0-9]+(?:-[a-z0-9]+)*)(?::latest)?")


def parse_reference(text: str) -> str:
    """With both, the digest decides and the tag is left out."""
    reference = text.strip().removeprefix("docker://")
    if len(reference) > 512 or not (found := _REFERENCE.fullmatch(reference)):
        raise Invalid(
            f"{text[:80]!r} is not an image's reference: write it like registry.example.com/team/image:tag, "
            "in lower case and with no https://"
        )
    if found["tag"] and found["digest"]:
        return reference[: found.start("tag")] + found["digest"]
    return reference


def own_name(reference: str) -> str | None:
    """The organisation's image that it may stand for."""
    found = _OWN.fullmatch(reference)
    return found[1] if found else None


def parse_user(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,31}(:\w[\w.-]{0,31})?", text.strip(), re.ASCII):
        raise Invalid(f"{text[:80]!r} is not a user: give a name or a number, like dev or 1000:1000")
    return text.strip()
