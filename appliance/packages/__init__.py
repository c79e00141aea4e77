"""What the package proxy knows of npm, Python indexes and apt. Nothing here does I/O."""
