"""Steps that roles run on the host. They come before any release, so they use only the standard library."""
