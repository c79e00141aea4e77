"""What we know of the model providers' wire formats. Nothing here does I/O."""
