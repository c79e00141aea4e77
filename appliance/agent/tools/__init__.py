"""The tools that a model may call. Each acts only through an executor."""
