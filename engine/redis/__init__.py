"""All that is said to Redis: the log, the feed, digests and questions."""
