#!lua flags=no-writes
-- Counts what the archive lacks of sessions.
-- KEYS: the state of each
-- Returns for each its names and the number of its events that are not archived.
local found = {}
for i, key in ipairs(KEYS) do
  local names, last, archived = unpack(redis.call('HMGET', key, 'names', 'last', 'archived'))
  found[i] = {names, (last or 0) - (archived or 0)}
end
return found
