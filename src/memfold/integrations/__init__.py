"""Adapters for agent frameworks. Each needs an extra."""
