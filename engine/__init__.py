"""The log, the archive, the fold and the worker. Nothing here knows a projection."""
