"""The process that stands between the agent and one command: it confines the command, and ends all that it started.

It is started for every command, so it uses only the standard library's quickest modules, and is imported by itself,
outside the `appliance` package.
"""
