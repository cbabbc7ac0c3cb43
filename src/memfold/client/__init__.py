"""What runs in an agent's process."""
