#!lua flags=allow-oom
-- Publishes a session's digests, and only then applies MAXLEN, the byte cap and the TTL, to archived entries alone.
-- KEYS: session, stream, ids, bodies
-- ARGV: plan (JSON), names, base, system, front ("" leaves a digest as it is), id marks, then to restore the
--       session from the archive: log time and entry for each event from the floor on
-- Returns 'ok', 'moved' if Redis no longer holds the entry that the worker saw, or 'stale' if it must be restored.
local session, stream, ids, bodies = unpack(KEYS)
local plan = cjson.decode(ARGV[1])
local epoch, last, archived, floor, length, cold = unpack(redis.call('HMGET', session,
  'epoch', 'last', 'archived', 'floor', 'length', 'cold'))
local time = redis.call('TIME')
local stamp, now = time[1] .. string.format('%06d', time[2]), time[1] * 1000 + math.floor(time[2] / 1000)

if plan.seen then
  local entry = redis.call('XRANGE', stream, plan.seen, plan.seen)[1]
  if not epoch or (entry and entry[2][2] ~= plan.seen_at) then return 'moved' end
  local seen_epoch, number = string.match(plan.seen, '(%d+)-(%d+)')
  if seen_epoch ~= epoch or tonumber(number) > tonumber(last) then return 'moved' end
  archived = math.max(archived, number)
end
local waiting = epoch and last - archived or 0

if not plan.floor then
  -- No context is made from this stream, so nothing archived need stay in it.
  if not epoch then return 'moved' end
  redis.call('XTRIM', stream, 'MAXLEN', waiting)
elseif plan.restore then
  local kept = waiting > 0 and redis.call('XRANGE', stream, epoch .. '-' .. (archived + 1), '+') or {}
  if not epoch then
    epoch, last, archived = stamp, 0, 0
    redis.call('HSET', session, 'epoch', epoch, 'names', ARGV[2], 'last', 0)
  end
  redis.call('DEL', stream)
  for i = 7, #ARGV, 2 do redis.call('XADD', stream, '0-' .. (i - 5) / 2, 't', ARGV[i], 'e', ARGV[i + 1]) end
  for _, entry in ipairs(kept) do redis.call('XADD', stream, entry[1], unpack(entry[2])) end
  local marks = waiting > 0 and string.sub(redis.call('GET', ids) or '', -12 * waiting) or ''
  redis.call('SET', ids, ARGV[6] .. marks)
  redis.call('HDEL', session, 'base', 'system', 'front')
  redis.call('HSET', session, 'version', stamp, 'cold', 0, 'floor', plan.floor)
else
  if not epoch then return 'moved' end
  local held = redis.call('XLEN', stream)
  if held ~= tonumber(length) or floor + held - waiting ~= plan.count or plan.floor < tonumber(floor) then
    redis.call('HSET', session, 'archived', archived)
    return 'stale'
  end
  if plan.floor > tonumber(floor) then
    redis.call('XTRIM', stream, 'MAXLEN', held - (plan.floor - floor))
    redis.call('HSET', session, 'floor', plan.floor)
  end
  if cold == '1' then redis.call('HSET', session, 'cold', 0) end
end

for i, field in ipairs({'base', 'system', 'front'}) do
  if ARGV[i + 2] ~= '' and ARGV[i + 2] ~= redis.call('HGET', session, field) then
    redis.call('HSET', session, field, ARGV[i + 2], 'stamp', stamp)
  end
end

-- Archived bodies stay, newest first, while they are young and the byte cap has room.
local numbers, room, body_ttl = {}, plan.body_room, plan.body_ttl
for i, id in ipairs(redis.call('HKEYS', bodies)) do numbers[i] = tonumber(string.match(id, '%d+$')) end
table.sort(numbers, function(a, b) return a > b end)
for _, number in ipairs(numbers) do
  if number <= tonumber(archived) then
    local id = epoch .. '-' .. number
    local entry = redis.call('XRANGE', stream, id, id)[1]
    local left = entry and math.floor(entry[2][2] / 1000) + plan.body_ttl - now or 0
    local size = redis.call('HSTRLEN', bodies, id)
    if left <= 0 or size > room then
      redis.call('HDEL', bodies, id)
    else
      room, body_ttl = room - size, math.min(body_ttl, left)
    end
  end
end

local deadline = plan.restore and now + plan.max_age or plan.oldest + plan.max_age
redis.call('HSET', session, 'archived', archived, 'length', redis.call('XLEN', stream), 'ttl', plan.ttl,
  'deadline', string.format('%d', deadline))
if waiting == 0 then
  local ttl = math.max(1, math.min(plan.ttl, deadline - now))
  for i = 1, 3 do redis.call('PEXPIRE', KEYS[i], ttl) end
  redis.call('PEXPIRE', bodies, math.min(ttl, body_ttl))
end
return 'ok'
