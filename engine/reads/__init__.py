"""Reads run in a process of their own, so that they share no interpreter with the fold."""
