"""A store in a folder: a daemon runs a real server and the worker. Hooks load this, so it imports nothing."""
