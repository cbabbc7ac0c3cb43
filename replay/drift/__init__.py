"""Fixtures, and checking them for drift."""
