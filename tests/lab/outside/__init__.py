"""The outside world: every server that the lab host can reach. Each notes all that it receives."""
