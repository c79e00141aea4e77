"""The front door's logic that needs no socket."""
