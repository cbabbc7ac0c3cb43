"""What the agent tried with its tools, how that went, and what worked in place of what failed."""
