#!lua flags=no-writes
-- Reads the entries that feed pointers name.
-- KEYS: session, stream, bodies for each span    ARGV: first and last stream id for each span
-- Returns for each span the session's names and archived count, then id, log time, entry and body of each event.
local spans = {}
for i = 1, #KEYS / 3 do
  local entries = redis.pcall('XRANGE', KEYS[3 * i - 1], ARGV[2 * i - 1], ARGV[2 * i])
  local span = redis.call('HMGET', KEYS[3 * i - 2], 'names', 'archived')
  local any_bodies = redis.call('EXISTS', KEYS[3 * i]) == 1
  for _, entry in ipairs(entries) do
    local n = #span
    span[n + 1], span[n + 2], span[n + 3] = entry[1], entry[2][2] or '', entry[2][4] or ''
    span[n + 4] = any_bodies and redis.call('HGET', KEYS[3 * i], entry[1]) or ''
  end
  spans[i] = span
end
return spans
