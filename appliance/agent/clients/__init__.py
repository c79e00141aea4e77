"""Other programs' ways to the agent, over standard input and output."""
