"""Markdown as trees, `[tag, attributes, *children]`, which the client builds without ever parsing HTML."""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it.token import Token

from appliance.agent.markdown import Arriving, parse

Tree = list[Any]

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_MARKS = re.compile(r"[\n*_`~|\[\]()<>&;\\]")
_LINE_START = 8


def trees(text: str) -> list[Tree]:
    """One for each block."""
    return _children(parse(text))


def _children(tokens: Sequence[Token]) -> list[Any]:
    stack: list[Tree] = [[]]
    for token in tokens:
        if token.hidden:
            continue
        if token.nesting < 0:
            if len(stack) > 1:
                stack.pop()
        elif token.nesting:
            stack[-1].append(node := _opened(token))
            # Emphasis nests without limit. What is too deep to encode is kept as its text.
            stack.append(node if len(stack) < 40 else stack[-1])
        else:
            stack[-1] += _leaves(token)
    return stack[0]


def _opened(token: Token) -> Tree:
    if token.tag == "a":
        return _link(str(token.attrs["href"]))
    if style := token.attrs.get("style"):
        return [token.tag, {"align": str(style).removeprefix("text-align:")}]
    return [token.tag, {"start": token.attrs["start"]} if "start" in token.attrs else {}]


def _link(address: str) -> Tree:
    return ["a", {"href": address}] if _SAFE_LINK.match(address) else ["span", {}]


def _leaves(token: Token) -> list[Any]:
    match token.type:
        case "inline":
            return _children(token.children or [])
        case "fence" | "code_block":
            return [["pre", {"language": token.info.strip().partition(" ")[0][:30]}, token.content]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "image":
            return [[*_link(str(token.attrs["src"])), f"Image: {token.content or token.attrs['src']}"]]
        case "softbreak" | "hardbreak":
            return [["br", {}]]
        case "hr":
            return [["hr", {}]]
    return [token.content] if token.content else []


class Growing:
    """A reply that is streaming. Each piece gives a change: `blocks` replace those `from` on, then `text` is added."""

    def __init__(self) -> None:
        self._arriving, self._settled = Arriving(), 0

    def add(self, text: str) -> dict[str, Any]:
        arriving = self._arriving
        due = arriving.add(text)
        recent = arriving.tail[-len(text) - _LINE_START :]
        # Words in the middle of a line change no structure.
        plain = len(arriving.tail) > len(text) + _LINE_START and not _MARKS.search(recent)
        if not due or (plain and len(text) < 200):
            return {"text": text}
        first, settled = self._settled, trees(arriving.settle())
        self._settled += len(settled)
        tail = trees(arriving.tail)
        # The parser drops the spaces at the end of a paragraph, and the next word needs them.
        in_code = tail and tail[-1][0] == "pre"
        spaces = "" if in_code or not arriving.tail.endswith(" ") else " "
        return {"from": first, "blocks": settled + tail, "text": spaces}
