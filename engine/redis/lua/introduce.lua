#!lua flags=allow-oom
-- Writes what Redis must know of a shard's archive. Plain commands would be refused at maxmemory.
-- KEYS: shard state    ARGV: the worker's token, then fields and values of the state
-- Returns nil to a worker that no longer has the shard.
if redis.call('HGET', KEYS[1], 'worker') ~= ARGV[1] then return false end
redis.call('HSET', KEYS[1], unpack(ARGV, 2))
return 1
