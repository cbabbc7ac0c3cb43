#!lua flags=allow-oom
-- Writes what Redis must know of a shard's archive. Plain commands would be refused at maxmemory.
-- KEYS: shard state, seen    ARGV: the worker's token, Bloom bits (JSON), then fields and values of the state
-- Returns nil to a worker that no longer has the shard.
if redis.call('HGET', KEYS[1], 'worker') ~= ARGV[1] then return false end
for _, bit in ipairs(cjson.decode(ARGV[2])) do redis.call('SETBIT', KEYS[2], bit, 1) end
if #ARGV > 2 then redis.call('HSET', KEYS[1], unpack(ARGV, 3)) end
return 1
