"""What the agent reports of its own use, if the user turns that on. While it is off, none of this is imported."""
