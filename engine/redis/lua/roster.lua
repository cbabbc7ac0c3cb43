#!lua flags=allow-oom
-- Replaces some buckets of a shard's roster. Each changes whole, so no reader finds a bucket half written.
-- KEYS: shard state, roster
-- ARGV: the worker's token, "1" if these are the last buckets, then each bucket's number and marks ("" for none)
-- Returns nil to a worker that no longer has the shard.
local state, roster = unpack(KEYS)
if redis.call('HGET', state, 'worker') ~= ARGV[1] then return false end
for i = 3, #ARGV, 2 do
  if ARGV[i + 1] == '' then redis.call('HDEL', roster, ARGV[i]) else redis.call('HSET', roster, ARGV[i], ARGV[i + 1]) end
end
if ARGV[2] == '1' then redis.call('HSET', state, 'roster', 'whole') end
return 1
