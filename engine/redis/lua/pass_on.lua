#!lua flags=allow-oom
-- Puts back a question that a worker was given as it let go of the shard, for the next owner.
-- KEYS: asks    ARGV: question
redis.call('LPUSH', KEYS[1], ARGV[1])
redis.call('EXPIRE', KEYS[1], 10, 'NX')
