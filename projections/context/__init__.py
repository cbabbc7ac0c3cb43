"""What the worker publishes for contexts, and what a client assembles from it."""
