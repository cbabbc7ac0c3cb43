#!lua flags=no-writes
-- One step through a shard's sessions and scopes. As a script, it reaches the shard's own node of a Cluster.
-- KEYS: shard state    ARGV: cursor, pattern
-- Returns the next cursor, and the keys. It may not read them, since they are not declared.
return redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 500)
