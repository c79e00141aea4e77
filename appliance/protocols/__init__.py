"""Parsers for what workspaces send. They own no socket."""
