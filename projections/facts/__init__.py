"""Statements, and the facts that they add up to."""
