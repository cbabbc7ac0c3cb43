"""The index, and recall."""
