#!lua flags=allow-oom
-- Publishes sessions' digests, and only then applies MAXLEN, the byte cap and the TTL, to archived entries alone.
-- KEYS: shard state, roster, then for each session: session, stream, ids, bodies
-- ARGV: the worker's token, then for each session: plan (JSON), names,
--       base, recent, system, front ("" leaves a digest as it is), id marks, and to restore the session from the archive, log
--       time and entry for each event from the floor on
-- Returns nil to a worker that no longer has the shard. Else for each session: 'ok', 'moved' if it is to be left
-- for now, or 'stale' if it must be restored.
if redis.call('HGET', KEYS[1], 'worker') ~= ARGV[1] then return false end
local time = redis.call('TIME')
local stamp, now = time[1] .. string.format('%06d', time[2]), time[1] * 1000 + math.floor(time[2] / 1000)

local function enrol(bucket, mark)
  local listed = redis.call('HGET', KEYS[2], bucket) or ''
  if not string.find(listed, mark, 1, true) then redis.call('HSET', KEYS[2], bucket, listed .. mark) end
end

local function settle(plan, at, session, stream, ids, bodies)
  local names, base, recent, system, front, archived_marks = unpack(ARGV, at + 1, at + 6)
  local epoch, last, archived, floor, length, cold = unpack(redis.call('HMGET', session,
    'epoch', 'last', 'archived', 'floor', 'length', 'cold'))

  local waiting = epoch and last - archived or 0

  if not plan.floor then
    -- No context is made from this stream, so nothing archived need stay in it.
    if not epoch then return 'moved' end
    redis.call('XTRIM', stream, 'MAXLEN', waiting)
  elseif plan.restore then
    local kept = waiting > 0 and redis.pcall('XRANGE', stream, epoch .. '-' .. (archived + 1), '+') or {}
    if not epoch then
      epoch, last, archived = stamp, 0, 0
      redis.call('HSET', session, 'epoch', epoch, 'names', names, 'last', 0)
    end
    redis.call('DEL', stream)
    for i = 1, plan.entries do
      redis.call('XADD', stream, '0-' .. i, 't', ARGV[at + 5 + 2 * i], 'e', ARGV[at + 6 + 2 * i])
    end
    for _, entry in ipairs(kept) do redis.call('XADD', stream, entry[1], unpack(entry[2])) end
    local marks = waiting > 0 and string.sub(redis.call('GET', ids) or '', -12 * waiting) or ''
    redis.call('SET', ids, archived_marks .. marks)
    redis.call('HDEL', session, 'base', 'recent', 'system', 'front')
    redis.call('HSET', session, 'version', stamp, 'cold', 0, 'floor', plan.floor)
  else
    if not epoch then return 'moved' end
    local held = redis.pcall('XLEN', stream)
    local parted = held ~= tonumber(length) or floor + held - waiting ~= plan.count or plan.floor < tonumber(floor)
    -- If it was last settled with no digests, its readers must start again to get them.
    local settled, old_base = redis.call('HEXISTS', session, 'ttl'), redis.call('HEXISTS', session, 'base')
    local of_another_format = old_base == 1 and redis.call('HGET', session, 'format') ~= '2'
    if parted or of_another_format or (settled == 1 and old_base == 0) then
      -- After a crash the archive may already hold what is waiting. The pointer to it settles the session.
      return waiting > 0 and not plan.in_step and 'moved' or 'stale'
    end
    if plan.floor > tonumber(floor) then
      redis.call('XTRIM', stream, 'MAXLEN', held - (plan.floor - floor))
      redis.call('HSET', session, 'floor', plan.floor)
    end
    if cold == '1' then redis.call('HSET', session, 'cold', 0) end
  end

  for field, digest in pairs({base = base, recent = recent, system = system, front = front}) do
    if digest ~= '' and digest ~= redis.call('HGET', session, field) then
      redis.call('HSET', session, field, digest, 'stamp', stamp)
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
    'deadline', string.format('%d', deadline), 'format', 2)
  if waiting == 0 then
    local ttl = math.max(1, math.min(plan.ttl, deadline - now))
    for _, key in ipairs({session, stream, ids}) do redis.call('PEXPIRE', key, ttl) end
    redis.call('PEXPIRE', bodies, math.min(ttl, body_ttl))
  end
  return 'ok'
end

local outcomes, at = {}, 2
for key = 3, #KEYS, 4 do
  local plan = cjson.decode(ARGV[at])
  if plan.roster then enrol(unpack(plan.roster)) end
  outcomes[#outcomes + 1] = settle(plan, at, unpack(KEYS, key, key + 3))
  at = at + 7 + 2 * plan.entries
end
return outcomes
