#!lua flags=allow-oom
-- Publishes a scope's digest, and adds the scope to the roster.
-- KEYS: shard state, scope, roster
-- ARGV: the worker's token, digest, TTL in ms, bucket and mark in the roster
-- Returns nil to a worker that no longer has the shard.
local state, scope, roster = unpack(KEYS)
local token, digest, ttl, bucket, mark = unpack(ARGV)
if redis.call('HGET', state, 'worker') ~= token then return false end
if redis.call('HGET', scope, 'digest') ~= digest then
  redis.call('HSET', scope, 'digest', digest, 'stamp', string.sub(redis.sha1hex(digest), 1, 12))
end
redis.call('HSET', scope, 'format', 2)
redis.call('PEXPIRE', scope, ttl)
local listed = redis.call('HGET', roster, bucket) or ''
if not string.find(listed, mark, 1, true) then redis.call('HSET', roster, bucket, listed .. mark) end
return 1
