"""Copying files into and out of a workspace, from inside it and as its user."""
