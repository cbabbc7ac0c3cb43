#!lua flags=allow-oom
-- Hands a question to the shard's worker, with the feed's end, so that the answer includes the caller's own writes.
-- KEYS: asks, owner, feed, reply    ARGV: question, milliseconds to keep it
-- Returns the worker's token, or nil if the shard has none.
local owner = redis.call('GET', KEYS[2])
if not owner or redis.call('EXISTS', KEYS[4]) == 1 then return owner end
local newest = redis.call('XREVRANGE', KEYS[3], '+', '-', 'COUNT', 1)[1]
pcall(redis.set_repl, redis.REPL_NONE)  -- It may name what is erased, so it stays out of the AOF and the replicas.
redis.call('RPUSH', KEYS[1], (newest and newest[1] or '0-0') .. ' ' .. ARGV[1])
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[2]) then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return owner
