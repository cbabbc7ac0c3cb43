#!lua flags=allow-oom
-- Reads what a context needs, less what the caller already has, and renews the session's TTL.
-- KEYS: session, stream, ids, bodies, scope, shard state, roster, the scope's own stream
-- ARGV: the version, last stream id, its log time and the digest stamps that the caller has; then as JSON, for the
--       session and for the scope: bucket and mark in the roster; then how many tokens
--       before the newest recent base a caller that starts anew wants to start
-- Returns nil if the session must be restored, and only the count of unarchived events if nothing is new.
local session, stream, ids, bodies, scope, state, roster, unfolded = unpack(KEYS)
local version, length, cold, last, archived, ttl, deadline, stamp = unpack(redis.call('HMGET', session,
  'version', 'length', 'cold', 'last', 'archived', 'ttl', 'deadline', 'stamp'))

local function was_seen(which)
  local bucket, mark = unpack(cjson.decode(ARGV[5])[which])
  local head, whole = unpack(redis.call('HMGET', state, 'head', 'roster'))
  if head and not whole then return true end  -- Until the roster is whole, only the worker can tell.
  return string.find(redis.call('HGET', roster, bucket) or '', mark, 1, true) ~= nil
end

local function of_another_format(key, digest)
  return redis.call('HGET', key, 'format') ~= '2' and redis.call('HEXISTS', key, digest) == 1
end

if of_another_format(session, 'base') or of_another_format(scope, 'digest') then return false end
if cold == '1' and was_seen(1) then return false end
if version and tonumber(length) ~= redis.pcall('XLEN', stream) then return false end
-- An emptied Redis has lost its roster too, but a caller that has read the session knows better.
if not version and (ARGV[1] ~= '' or was_seen(1)) then return false end

local entries, whole = {}, version ~= ARGV[1] or ARGV[2] == ''
if not whole then
  entries = redis.call('XRANGE', stream, ARGV[2], '+')
  -- The caller's last entry may have been trimmed, or lost in a failover and its number used again.
  local mine = table.remove(entries, 1)
  whole = not mine or mine[1] ~= ARGV[2] or mine[2][2] ~= ARGV[3]
end
local recent, start = false, 0
if whole then
  local floor
  floor, recent = unpack(redis.call('HMGET', session, 'floor', 'recent'))
  local places = recent and cjson.decode(string.sub(recent, 1, string.find(recent, '\n', 1, true))) or {}
  for _, place in ipairs(places) do
    local position, offset = unpack(place)
    if position > tonumber(floor) and places[#places][2] - offset >= tonumber(ARGV[6]) then start = position end
  end
  if start == 0 then
    entries = redis.call('XRANGE', stream, '-', '+')
  else
    -- An entry's id does not tell its position, so they are counted from the end.
    local newest_first = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', floor + length - start)
    entries = {}
    for i = #newest_first, 1, -1 do entries[#entries + 1] = newest_first[i] end
  end
end
for i, entry in ipairs(entries) do entries[i] = {entry[1], entry[2][2] or '0', entry[2][4] or ''} end

local scope_stamp = redis.call('HGET', scope, 'stamp')
local newest = redis.call('XREVRANGE', unfolded, '+', '-', 'COUNT', 1)[1]
local stamps = (stamp or '') .. '/' .. (scope_stamp or '') .. '/' .. (newest and newest[1] or '')
local digests = false
if whole or stamps ~= ARGV[4] then
  digests = redis.call('HMGET', session, 'floor', 'base', 'system', 'front')
  digests[5] = redis.call('HGET', scope, 'digest')
  digests[6] = not scope_stamp and was_seen(2)
  -- The scope's own stream is trimmed once its digest has those events. A digest has no more lines than this.
  local remembered = redis.call('XREVRANGE', unfolded, '+', '-', 'COUNT', 200)
  digests[7] = {}
  for i, entry in ipairs(remembered) do digests[7][#remembered + 1 - i] = {entry[2][2] or '0', entry[2][4] or ''} end
end

if ttl and last == archived then
  local time = redis.call('TIME')
  local left = math.min(ttl, deadline - time[1] * 1000 - math.ceil(time[2] / 1000))
  if redis.call('PTTL', session) < left * 0.95 then
    for _, key in ipairs({session, stream, ids}) do redis.call('PEXPIRE', key, left) end
  end
end
-- The worker renews a scope's digest only when it has changed.
if ttl and scope_stamp and redis.call('PTTL', scope) < ttl * 0.95 then redis.call('PEXPIRE', scope, ttl) end
local lag = version and last - archived or 0
if #entries == 0 and not digests then return lag end
return {lag, version or '', stamps, whole and 1 or 0, digests, entries, recent, start}
