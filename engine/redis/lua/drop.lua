#!lua flags=allow-oom
-- Deletes the keys of a session or scope that the archive does not have, unless something waits to be archived in them.
-- KEYS: roster, then its state and any other keys    ARGV: its bucket and mark in the roster
local listed = redis.call('HGET', KEYS[1], ARGV[1]) or ''
local from, to = string.find(listed, ARGV[2], 1, true)
if from then redis.call('HSET', KEYS[1], ARGV[1], string.sub(listed, 1, from - 1) .. string.sub(listed, to + 1)) end
local last, archived = unpack(redis.call('HMGET', KEYS[2], 'last', 'archived'))
if last == archived then redis.call('DEL', unpack(KEYS, 2)) end
