"""A shard's archive: the source of truth, and the final order of its events. Only this folder names its tables."""
