#!lua flags=allow-oom
-- Leaves of an erased session only what was appended to it since, and has yet to be archived.
-- KEYS: shard state, session, stream, ids, bodies    ARGV: the worker's token
-- Returns nil to a worker that no longer has the shard.
local state, session, stream, ids, bodies = unpack(KEYS)
if redis.call('HGET', state, 'worker') ~= ARGV[1] then return false end
local epoch, last, archived = unpack(redis.call('HMGET', session, 'epoch', 'last', 'archived'))
if not epoch then return 1 end
local kept, waiting = redis.call('XRANGE', stream, epoch .. '-' .. (archived + 1), '+'), {}
redis.call('DEL', stream)  -- A trimmed entry would stay in the stream's node.
for _, entry in ipairs(kept) do
  redis.call('XADD', stream, entry[1], unpack(entry[2]))
  waiting[entry[1]] = true
end
for _, id in ipairs(redis.call('HKEYS', bodies)) do
  if not waiting[id] then redis.call('HDEL', bodies, id) end
end
redis.call('SET', ids, string.sub(redis.call('GET', ids) or '', -12 * math.max(last - archived, 1)))
local time = redis.call('TIME')
redis.call('HDEL', session, 'base', 'recent', 'system', 'front')
redis.call('HSET', session, 'version', time[1] .. string.format('%06d', time[2]), 'floor', 0, 'length', #kept)
return 1
