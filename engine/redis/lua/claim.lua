#!lua flags=allow-oom
-- Takes or renews a shard for one worker, and tells it what Redis remembers of the shard.
-- KEYS: owner, shard state, feed, archived
-- ARGV: token ("folder:start time"), lease in ms (0 only asks whether it could be had), the archive's identity or "",
--       the archive's head, or "" at a worker's start, the epoch of the worker's lease in Postgres or 0,
--       then the archive's group and those of the views
local owner, state, feed, archived = unpack(KEYS)
local token, lease, identity, own_head = unpack(ARGV)
local registered, worker, head, last_epoch = unpack(redis.call('HMGET', state, 'archive', 'worker', 'head', 'epoch'))
local holder, epoch = redis.call('GET', owner), tonumber(ARGV[5])
if epoch > 0 and last_epoch then
  -- Postgres has decided, so the later epoch need not wait. An epoch is claimed once: a release ends it.
  if worker ~= token and epoch <= tonumber(last_epoch) then return {'owned'} end
elseif holder and holder ~= token then
  -- A folder is locked by its worker, so an earlier run in the same folder is dead and need not be waited for.
  local folder, started = string.match(token, '(.*):(.*)')
  local their_folder, they_started = string.match(holder, '(.*):(.*)')
  if folder ~= their_folder or started < they_started then
    redis.call('HSET', state, 'rival', token)
    return {'owned'}
  end
end
if registered and registered ~= identity then return {'foreign'} end
-- While this worker was away, another one archived events that this one lacks.
if epoch == 0 and worker ~= token and own_head ~= '' and tonumber(head or 0) > tonumber(own_head) then return {'owned'} end
if lease == '0' then return {'ok'} end

redis.call('SET', owner, token, 'PX', lease)
if worker ~= token then
  redis.call('HSET', state, 'worker', token)
  if epoch > 0 then redis.call('HSET', state, 'epoch', epoch) else redis.call('HDEL', state, 'epoch') end
  -- The last worker did not let go, so it may have left digests unpublished.
  if worker then redis.call('HSETNX', state, 'republish', 1) end
end
if identity ~= '' and not registered then redis.call('HSET', state, 'archive', identity) end
-- A CREATE that fails would count as an error in the server's statistics at each renewal.
local function keep_groups(stream, wanted)
  local found = {}
  for _, group in ipairs(redis.call('EXISTS', stream) == 1 and redis.call('XINFO', 'GROUPS', stream) or {}) do
    found[group[2]] = true
  end
  for _, name in ipairs(wanted) do
    if not found[name] then redis.call('XGROUP', 'CREATE', stream, name, '0', 'MKSTREAM') end
    found[name] = nil
  end
  for name in pairs(found) do redis.call('XGROUP', 'DESTROY', stream, name) end
end
keep_groups(feed, {ARGV[6]})
keep_groups(archived, {unpack(ARGV, 7)})
local info = redis.pcall('INFO', 'server')  -- An ACL may deny it.
local server = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
local remembered = redis.call('HMGET', state, 'server', 'head', 'rival', 'republish', 'roster', 'went_back')
return {'ok', server, unpack(remembered)}
