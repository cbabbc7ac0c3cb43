#!lua flags=no-writes
-- Measures sessions, for status and stats.
-- KEYS: session, stream, ids, bodies for each session
-- Returns for each its keys, their bytes, the events in its stream, and those of them that are not archived.
local found = {}
for i = 1, #KEYS, 4 do
  local last, archived = unpack(redis.call('HMGET', KEYS[i], 'last', 'archived'))
  local row = {0, 0, 0, 0}
  if last then
    row[3], row[4] = redis.call('XLEN', KEYS[i + 1]), last - archived
    for k = i, i + 3 do
      local size = redis.call('MEMORY', 'USAGE', KEYS[k], 'SAMPLES', 50)
      if size then row[1], row[2] = row[1] + 1, row[2] + size end
    end
  end
  found[#found + 1] = row
end
return found
