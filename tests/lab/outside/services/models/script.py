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
    def words(self):
        if printed := re.search(r"tool-said-\d+", self.text):
            return [f"pong {printed[0]}"]
        return ["pong"] + [" pong"] * (int(self.number("words", 1)) - 1)
