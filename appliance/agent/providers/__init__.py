"""The model providers that the agent speaks to."""
