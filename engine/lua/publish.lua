#!lua flags=allow-oom
-- Publishes a scope's digest, and marks the scope as seen.
-- KEYS: scope, seen    ARGV: digest, TTL in ms, Bloom bits
if redis.call('HGET', KEYS[1], 'digest') ~= ARGV[1] then
  redis.call('HSET', KEYS[1], 'digest', ARGV[1], 'stamp', string.sub(redis.sha1hex(ARGV[1]), 1, 12))
end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
for i = 3, #ARGV do redis.call('SETBIT', KEYS[2], ARGV[i], 1) end
