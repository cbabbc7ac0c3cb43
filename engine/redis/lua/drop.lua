#!lua flags=allow-oom
-- Deletes the keys of a session or scope that the archive does not have, unless something waits to be archived in them.
-- KEYS: shard state, roster, then its state and any other keys
-- ARGV: the worker's token, its bucket and mark in the roster
-- Returns nil to a worker that no longer has the shard.
local state, roster = unpack(KEYS)
local token, bucket, mark = unpack(ARGV)
if redis.call('HGET', state, 'worker') ~= token then return false end
local listed = redis.call('HGET', roster, bucket) or ''
local from, to = string.find(listed, mark, 1, true)
if from then redis.call('HSET', roster, bucket, string.sub(listed, 1, from - 1) .. string.sub(listed, to + 1)) end
local last, archived = unpack(redis.call('HMGET', KEYS[3], 'last', 'archived'))
if last == archived then redis.call('DEL', unpack(KEYS, 3)) end
return 1
