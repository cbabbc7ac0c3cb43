#!lua flags=allow-oom
-- Hands a question to the shard's worker. So that the answer includes the caller's own writes, it says how far the feed
-- reaches, and how far the scope's own pointers do. '0-0' stands for none.
-- KEYS: asks, owner, feed, reply, newest    ARGV: question, milliseconds to keep it, the scope's tag
-- Returns the worker's token, or nil if the shard has none.
local owner = redis.call('GET', KEYS[2])
if not owner or redis.call('EXISTS', KEYS[4]) == 1 then return owner end
local function reach(id)
  local found = id and redis.call('XREVRANGE', KEYS[3], id, '-', 'COUNT', 1)[1]
  return found and found[1] or '0-0'
end
local own, unmarked = unpack(redis.call('HMGET', KEYS[5], ARGV[3], '*'))
pcall(redis.set_repl, redis.REPL_NONE)  -- It may name what is erased, so it stays out of the AOF and the replicas.
redis.call('RPUSH', KEYS[1], table.concat({reach('+'), reach(own or unmarked), ARGV[1]}, ' '))
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[2]) then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return owner
