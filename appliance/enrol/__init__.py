"""A member's own computer: its identity, the agent that runs on it, and the environment that leads to the agent."""
