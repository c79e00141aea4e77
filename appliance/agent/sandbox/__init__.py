"""The executors of this computer and of a sandbox service, and what confines their commands."""
