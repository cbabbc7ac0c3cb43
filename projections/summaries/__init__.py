"""Chunks, and the session, day, week and project summaries above them."""
