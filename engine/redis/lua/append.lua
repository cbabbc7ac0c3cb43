#!lua
-- Appends events to a session. Lua does not roll back, so every check comes before the first write.
-- KEYS: session, stream, ids, bodies, feed, newest, shard state, roster
-- ARGV: header (JSON), names, then three for each event: mark (8 bytes of id hash, 4 of digest), entry, body
local session, stream, ids, bodies, feed, newest, state, roster = unpack(KEYS)
local tenant, scope, backlog_limit, window, bucket, own_mark, generated = unpack(cjson.decode(ARGV[1]))

-- Reading the whole window is most of an append's cost. Ids that the client has just generated come twice only if
-- this very call is sent again, so the newest marks are enough for them, and the archive would catch the rest.
local known = redis.call('GETRANGE', ids, generated and -12 * (#ARGV + 50) or 0, -1)
local marks, fresh, flags, bytes = {}, {}, {}, 0
for i = 3, #ARGV, 3 do
  local mark = ARGV[i]
  local id = string.sub(mark, 1, 8)
  local at = string.find(known, id, 1, true)
  local earlier = marks[id] or (at and string.sub(known, at, at + 11))
  if earlier and earlier ~= mark then return {'conflict', #flags} end
  flags[#flags + 1] = earlier and '1' or '0'
  if not earlier then
    marks[id] = mark
    fresh[#fresh + 1] = i
    bytes = bytes + #ARGV[i + 1] + #ARGV[i + 2]
  end
end
if #fresh == 0 then return {'ok', table.concat(flags)} end

local shard = redis.call('HMGET', state, 'backlog', 'backlog:' .. tenant, 'limit:' .. tenant, 'limit', 'full:' .. tenant)
if shard[5] then return {'quota'} end
if bytes > backlog_limit then return {'oversized'} end
local backlog = tonumber(shard[1]) or 0
-- A count below its limit does not show that appends are refused, so this leaves a mark until some of it is freed.
local function refuse(count, why)
  redis.call('HSET', state, count .. ':refused', 1)
  return {why}
end
if backlog + bytes > backlog_limit then return refuse('backlog', 'backlog') end
local own, own_limit = tonumber(shard[2]) or 0, tonumber(shard[3] or shard[4]) or 0
if own_limit > 0 and own > 0 and own + bytes > own_limit then return refuse('backlog:' .. tenant, 'tenant') end
-- With no quota, a tenant may hold as much as it leaves free. So there is room for the next, however many are busy.
local free = backlog_limit - backlog - bytes
if own_limit == 0 and own > 0 and own + bytes > free then return refuse('backlog:' .. tenant, 'share') end

local time = redis.call('TIME')
local logged = time[1] .. string.format('%06d', time[2])
local epoch, last, archived, length = unpack(redis.call('HMGET', session, 'epoch', 'last', 'archived', 'length'))
if not epoch then
  -- A session is cold if the archive may have earlier events of it.
  local head, whole = unpack(redis.call('HMGET', state, 'head', 'roster'))
  local cold = (head and not whole) or string.find(redis.call('HGET', roster, bucket) or '', own_mark, 1, true)
  epoch, last, length = logged, 0, 0
  redis.call('DEL', stream, bodies)
  redis.call('HSET', session, 'epoch', epoch, 'archived', 0, 'version', epoch, 'floor', 0, 'cold', cold and 1 or 0)
end

local first, added = last + 1, {}
for n, i in ipairs(fresh) do
  local id = epoch .. '-' .. (last + n)
  redis.call('XADD', stream, id, 't', logged, 'e', ARGV[i + 1])
  if ARGV[i + 2] ~= '' then
    redis.call('HSET', bodies, id, ARGV[i + 2])
    redis.call('PERSIST', bodies)
  end
  added[n] = ARGV[i]
end
local kept = 12 * math.max(window, #fresh)
if redis.call('APPEND', ids, table.concat(added)) > kept * 1.05 then
  redis.call('SET', ids, redis.call('GETRANGE', ids, -kept, -1))
end
redis.call('HSET', session, 'last', last + #fresh, 'length', length + #fresh, 'names', ARGV[2])
if last == archived or not archived then
  -- What is not archived must neither expire nor be evicted.
  for i = 1, 3 do redis.call('PERSIST', KEYS[i]) end
end
redis.call('HSET', state, 'backlog', backlog + bytes, 'backlog:' .. tenant, own + bytes)
local pointer = table.concat({session, epoch, first, last + #fresh, tenant, bytes}, ' ')
redis.call('HSET', newest, scope, redis.call('XADD', feed, '*', 'p', pointer))
return {'ok', table.concat(flags)}
