"""The client that the console serves: its two installers, and all that they pin."""
