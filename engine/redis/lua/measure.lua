#!lua flags=no-writes
-- Measures sessions, for status and stats.
-- KEYS: session, stream, ids, bodies for each session
-- Returns for each its keys, their bytes, the events in its stream, and those of them that are not archived.
local SAMPLES = 50

local function hash_bytes(key)
  local bytes = 0
  for _, field in ipairs(redis.call('HKEYS', key)) do bytes = bytes + #field + redis.call('HSTRLEN', key, field) end
  return bytes
end

local function stream_bytes(key)
  local bytes, entries = 0, redis.call('XREVRANGE', key, '+', '-', 'COUNT', SAMPLES)
  for _, entry in ipairs(entries) do bytes = bytes + #entry[1] + #table.concat(entry[2]) end
  return math.floor(bytes * redis.call('XLEN', key) / math.max(#entries, 1))
end

local content_bytes = {hash = hash_bytes, stream = stream_bytes, string = function(key) return redis.call('STRLEN', key) end}

-- Some managed services have no MEMORY USAGE, or none in scripts. Then it is the size of what the key holds.
local has_usage = true
local function size_of(key)
  if has_usage then
    local size = redis.pcall('MEMORY', 'USAGE', key, 'SAMPLES', SAMPLES)
    if type(size) ~= 'table' then return size end
    has_usage = false
  end
  local measure = content_bytes[redis.call('TYPE', key).ok]
  return measure and #key + measure(key)
end

local found = {}
for i = 1, #KEYS, 4 do
  local last, archived = unpack(redis.call('HMGET', KEYS[i], 'last', 'archived'))
  local row = {0, 0, 0, 0}
  if last then
    row[3], row[4] = redis.call('XLEN', KEYS[i + 1]), last - archived
    for k = i, i + 3 do
      local size = size_of(KEYS[k])
      if size then row[1], row[2] = row[1] + 1, row[2] + size end
    end
  end
  found[#found + 1] = row
end
return found
