"""The built-in tools."""

from appliance.agent.tools.base import Tool
from appliance.agent.tools.reading import read, search
from appliance.agent.tools.shell import bash
from appliance.agent.tools.writing import edit, patch, write

BUILT_IN: list[Tool] = [read, write, edit, patch, search, bash]
