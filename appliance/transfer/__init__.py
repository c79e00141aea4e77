"""Moving files into and out of a workspace: what the client and control share."""
