"""The coding agent: one engine and one permission pipeline, behind every interface."""
