"""Images and what is set up on them: references, dev containers, and the scripts that run in workspaces."""
