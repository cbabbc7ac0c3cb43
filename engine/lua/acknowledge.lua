#!lua flags=allow-oom
-- Drops feed pointers whose events the archive has committed, and frees their share of the backlog.
-- KEYS: feed, shard state    ARGV: the archive's group, the groups that have caught up (JSON), then id, pointer pairs
local feed, state = unpack(KEYS)
for i = 3, #ARGV, 2 do
  -- After a failover the same id may name another pointer, which is not archived.
  local entry = redis.call('XRANGE', feed, ARGV[i], ARGV[i])[1]
  if not entry or entry[2][2] == ARGV[i + 1] then redis.call('XACK', feed, ARGV[1], ARGV[i]) end
  if entry and entry[2][2] == ARGV[i + 1] then
    redis.call('XDEL', feed, ARGV[i])
    local tenant, bytes = string.match(ARGV[i + 1], '(%x+) (%d+)$')
    for _, field in ipairs(tenant and {'backlog', 'backlog:' .. tenant} or {}) do
      if redis.call('HINCRBY', state, field, '-' .. bytes) <= 0 then redis.call('HDEL', state, field) end
    end
  end
end
for _, group in ipairs(cjson.decode(ARGV[2])) do redis.pcall('XGROUP', 'SETID', feed, group, ARGV[#ARGV - 1]) end
