#!lua flags=allow-oom
-- Writes what Redis must know of a shard's archive. Plain commands would be refused at maxmemory.
-- KEYS: shard state, seen    ARGV: Bloom bits (JSON), then fields and values of the state
for _, bit in ipairs(cjson.decode(ARGV[1])) do redis.call('SETBIT', KEYS[2], bit, 1) end
if #ARGV > 1 then redis.call('HSET', KEYS[1], unpack(ARGV, 2)) end
