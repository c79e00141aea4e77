"""Programs that run in a builder, as its root, on its own Python. They import nothing of ours."""
