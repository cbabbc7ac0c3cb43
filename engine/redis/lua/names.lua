#!lua flags=no-writes
-- Tells sessions from scopes.
-- KEYS: the state of each
-- Returns each key with the names of its session, if it is one. A key that has expired since it was found is left out:
-- it would pass for a stray scope, and be deleted after an append has made it again.
local found = {}
for _, key in ipairs(KEYS) do
  if redis.call('EXISTS', key) == 1 then found[#found + 1] = {key, redis.call('HGET', key, 'names')} end
end
return found
