#!lua flags=allow-oom
-- Publishes scopes' digests, and adds the scopes to the roster.
-- KEYS: shard state, roster, then each scope
-- ARGV: the worker's token, then for each scope: digest, TTL in ms, bucket and mark in the roster
-- Returns nil to a worker that no longer has the shard.
local state, roster = unpack(KEYS)
if redis.call('HGET', state, 'worker') ~= ARGV[1] then return false end
for i = 1, #KEYS - 2 do
  local scope = KEYS[i + 2]
  local digest, ttl, bucket, mark = unpack(ARGV, 4 * i - 2, 4 * i + 1)
  if redis.call('HGET', scope, 'digest') ~= digest then
    redis.call('HSET', scope, 'digest', digest, 'stamp', string.sub(redis.sha1hex(digest), 1, 12))
  end
  redis.call('HSET', scope, 'format', 2)
  redis.call('PEXPIRE', scope, ttl)
  local listed = redis.call('HGET', roster, bucket) or ''
  if not string.find(listed, mark, 1, true) then redis.call('HSET', roster, bucket, listed .. mark) end
end
return 1
