#!lua flags=allow-oom
-- Deletes a session's keys, unless something was appended to it that is not yet archived.
-- KEYS: session, stream, ids, bodies
local last, archived = unpack(redis.call('HMGET', KEYS[1], 'last', 'archived'))
if last == archived then redis.call('DEL', unpack(KEYS)) end
