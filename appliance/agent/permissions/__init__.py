"""The nine layers that every tool call passes, on every interface."""
