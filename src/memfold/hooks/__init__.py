"""A memory for coding agents: their hooks, and installing those. Each hook loads this, so it imports nothing."""
