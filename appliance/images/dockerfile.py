"""The little that is read of a Dockerfile outside its builder. A misreading can fail a build, and nothing worse."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from appliance.errors import Invalid

LARGEST_FILE = 256 << 10
SENT_AS = ".appliance-dockerfile"
"""The client adds it to the context under this name, since it may lie elsewhere."""
EVERYTHING = ["."]
MOST_SOURCES = 200
_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::-([^{}]*))?\}|(\w+))")
_LINK = re.compile(r"(?im)^([ \t]*(?:COPY|ADD)(?:[ \t]+--\S+)*?)[ \t]+--link(?:=\w+)?(?!\S)")
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-? ?['\"]?(\w+)")
_ESCAPE = re.compile(r"(?:#[^\n]*\n){0,3}?#\s*escape\s*=\s*`")


class Instruction(NamedTuple):
    verb: str
    options: list[str]
    words: list[str]
    end: int


def decoded(content: bytes, name: str) -> str:
    """However an editor saved it."""
    if len(content) > LARGEST_FILE:
        raise Invalid(f"{name} is over the limit of {LARGEST_FILE >> 10} KiB")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise Invalid(f"{name} is not UTF-8 text; save it as UTF-8") from None
    return re.sub(r"\r\n?", "\n", text)


def _instructions(text: str) -> Iterator[Instruction]:
    escape, end = "`" if _ESCAPE.match(text) else "\\", 0
    parts: list[str] = []
    for line in text.split("\n"):
        end += len(line) + 1
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        parts.append(line.rstrip().removesuffix(escape))
        if not line.rstrip().endswith(escape):
            verb, *words = "".join(parts).split() or [""]
            options = next((n for n, word in enumerate(words) if not word.startswith("--")), len(words))
            yield Instruction(verb.upper(), words[:options], words[options:], end)
            parts = []


def stages(text: str, name: str) -> list[str]:
    """The text, cut after each FROM. `--link` goes: it only helps a cache, and buildah would refuse it."""
    text = _LINK.sub(r"\1", text)
    instructions = list(_instructions(text))
    cuts = [each.end for each in instructions if each.verb == "FROM"]
    if not cuts:
        raise Invalid(f"{name} has no FROM line; is it the right file?")
    lines = set(map(str.strip, text.split("\n")))
    for each in instructions:
        if each.verb in ("RUN", "COPY") and lines.intersection(_HERE_DOCUMENT.findall(" ".join(each.words))):
            raise Invalid(f"{name} has a here-document ({each.verb} <<), which buildah cannot read; COPY a script in")
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def bases(text: str, arguments: Mapping[str, str]) -> set[str]:
    """The images that it names."""
    values: dict[str, str] = {}
    named: set[str] = set()
    own_stages: set[str] = set()

    def expanded(word: str) -> str:
        whole = _VARIABLE.sub(lambda found: (values.get(found[1] or found[3]) or found[2] or "")[:512], word[:512])
        return whole.strip("\"'")

    for verb, options, words, _ in _instructions(text):
        for name, stated, value in (word.partition("=") for word in words if verb == "ARG"):
            values[name] = arguments.get(name, expanded(value) if stated else values.get(name, ""))
        mentioned = re.findall(r"(?:--|[=,])from=([^,\s]+)", " ".join(options)) + words[: verb == "FROM"]
        named |= set(map(expanded, mentioned)) - own_stages
        if verb == "FROM" and len(words) == 3:
            own_stages.add(words[2].lower())
    return named - {"scratch"}


def sources(text: str) -> list[str]:
    """The parts of its context that it reads. Where that is not plain to see, all of it."""
    found = {".dockerignore", ".containerignore"}
    for verb, options, words, _ in _instructions(text):
        binds = (each for each in options if each.startswith("--mount") and not re.search("type=(?!bind)|from=", each))
        if any(binds):
            return EVERYTHING
        if verb in ("COPY", "ADD") and not any(each.startswith("--from") for each in options):
            if re.search(r"[$*?\[\"'\\]", "".join(words[:-1])):
                return EVERYTHING
            found |= {posixpath.normpath(f"/{word}").lstrip("/") for word in words[:-1] if "://" not in word}
    return EVERYTHING if "" in found or len(found) > MOST_SOURCES else sorted(found)
