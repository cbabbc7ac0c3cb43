#!lua flags=allow-oom
-- Marks entries as archived, drops their feed pointers, and frees their share of the backlog.
-- KEYS: feed, shard state, newest, then session and stream for each span
-- ARGV: the worker's token, the archive's head at the last call and now, the archive's group, then as JSON the stream
--       id and log time of each span's last entry, then id, pointer pairs
-- Returns nil to a worker that no longer has the shard.
local feed, state, newest = unpack(KEYS)
local worker, head = unpack(redis.call('HMGET', state, 'worker', 'head'))
if worker ~= ARGV[1] then return false end
-- A head that has gone back stays as it is, for the worker to find.
if head and tonumber(head) >= tonumber(ARGV[2]) then redis.call('HSET', state, 'head', ARGV[3]) end

for i, seen in ipairs(cjson.decode(ARGV[5])) do
  local session, stream, id, logged = KEYS[2 * i + 2], KEYS[2 * i + 3], seen[1], seen[2]
  local epoch, last, archived = unpack(redis.call('HMGET', session, 'epoch', 'last', 'archived'))
  local entry = redis.pcall('XRANGE', stream, id, id)[1]
  local seen_epoch, number = string.match(id, '(%d+)-(%d+)')
  -- After a failover, Redis may no longer hold what the worker saw, or have given a missing entry's id to a new one.
  local same = not entry or (string.match(entry[2][2] or '', '^%d+$') or '') == logged
  if seen_epoch == epoch and same and tonumber(number) <= tonumber(last) and tonumber(number) > tonumber(archived) then
    redis.call('HSET', session, 'archived', number)
  end
end

local held, done, freed = {}, {}, {}
for _, entry in ipairs(redis.call('XRANGE', feed, ARGV[6], ARGV[#ARGV - 1])) do held[entry[1]] = entry[2][2] end
for i = 6, #ARGV, 2 do
  -- After a failover the same id may name another pointer, which is not archived.
  if held[ARGV[i]] == ARGV[i + 1] then
    done[#done + 1] = ARGV[i]
    local tenant, bytes = string.match(string.sub(ARGV[i + 1], -32), ' (%x+) (%d+)$')
    for _, field in ipairs(tenant and {'backlog', 'backlog:' .. tenant} or {}) do
      freed[field] = (freed[field] or 0) + bytes
    end
  end
end
if #done == 0 then return 1 end
redis.call('XACK', feed, ARGV[4], unpack(done))
redis.call('XDEL', feed, unpack(done))
for field, bytes in pairs(freed) do
  redis.call('HDEL', state, field .. ':refused')
  if redis.call('HINCRBY', state, field, 0 - bytes) <= 0 then redis.call('HDEL', state, field) end
end
if redis.call('XLEN', feed) > 0 then return 1 end
redis.call('DEL', newest)
-- The bytes of a pointer that was lost or unreadable would count for ever.
if redis.call('HEXISTS', state, 'backlog') == 1 then
  for _, field in ipairs(redis.call('HKEYS', state)) do
    if string.sub(field, 1, 7) == 'backlog' then redis.call('HDEL', state, field) end
  end
end
return 1
