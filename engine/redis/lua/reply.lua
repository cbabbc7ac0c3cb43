#!lua flags=allow-oom
-- KEYS: reply    ARGV: answer
redis.call('RPUSH', KEYS[1], ARGV[1])
redis.call('EXPIRE', KEYS[1], 10)
