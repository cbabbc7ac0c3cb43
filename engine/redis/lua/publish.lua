#!lua flags=allow-oom
-- Publishes a scope's digest, and marks the scope as seen.
-- KEYS: scope, seen, roster    ARGV: digest, TTL in ms, bucket and mark in the roster, Bloom bits
if redis.call('HGET', KEYS[1], 'digest') ~= ARGV[1] then
  redis.call('HSET', KEYS[1], 'digest', ARGV[1], 'stamp', string.sub(redis.sha1hex(ARGV[1]), 1, 12))
end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
local listed = redis.call('HGET', KEYS[3], ARGV[3]) or ''
if not string.find(listed, ARGV[4], 1, true) then redis.call('HSET', KEYS[3], ARGV[3], listed .. ARGV[4]) end
for i = 5, #ARGV do redis.call('SETBIT', KEYS[2], ARGV[i], 1) end
