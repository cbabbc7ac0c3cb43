"""The worker's process, and the threads that serve one shard."""
