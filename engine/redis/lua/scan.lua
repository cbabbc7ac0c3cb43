#!lua flags=no-writes
-- One step through a shard's sessions and scopes. As a script, it reaches the shard's own node of a Cluster.
-- KEYS: shard state    ARGV: cursor, pattern
-- Returns the next cursor, and each key with the names of its session, if it is one.
local cursor, found = unpack(redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 500))
for i, key in ipairs(found) do found[i] = {key, redis.call('HGET', key, 'names')} end
return {cursor, found}
