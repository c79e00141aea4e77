"""Acting inside a workspace. Nothing that comes back from there is trusted, and all of it is bounded."""
