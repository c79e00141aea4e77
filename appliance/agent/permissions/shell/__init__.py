"""What a shell command would do, as far as that can be known without running it."""
