"""What a request asks the stand-in to do."""

import json
import re

COMMAND = "echo tool-said-$((6*7))"


class Script:
    def __init__(self, request, path):
        self.request, self.path = request, path
        self.text = json.dumps(request)
        self._words = dict(re.findall(r"lab:([a-z]+)(?:=([0-9.]+))?", self.text))
        self.input, self.output = int(self.number("input", 100)), int(self.number("output", 10))
        self.cached, self.reasoning = int(self.number("cached", 0)), int(self.number("reasoning", 0))

    def says(self, word):
        return word in self._words

    def number(self, word, default):
        return float(self._words.get(word) or default)

    def calls(self, tool, result_mark):
        """Whether to call this tool now: it is on offer, and no result has come back yet."""
        return self.says("tool") and f'"name": "{tool}"' in self.text and f'"{result_mark}"' not in self.text

    @property
    def next_call(self):
        """The first of the latest scripted calls that has not been made, as its id, tool and input."""
        waiting, made = [], 0
        for message in self.request.get("messages", []) if self.says("calls") else []:
            for block in message["content"]:
                if block["type"] == "tool_use":
                    waiting, made = waiting[1:], made + 1
                elif message["role"] == "user" and block["type"] == "text":
                    waiting = json.loads(block["text"].partition("lab:calls")[2] or "[]")
        return (f"toolu_lab{made}", *waiting[0]) if waiting else None

    @property
    def words(self):
        if printed := re.search(r"tool-said-\d+", self.text):
            return [f"pong {printed[0]}"]
        return ["pong"] + [" pong"] * (int(self.number("words", 1)) - 1)
