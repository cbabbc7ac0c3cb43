#!lua flags=allow-oom
-- HSET, also at maxmemory: the worker's few bytes of bookkeeping must not fail an erasure that is done.
-- KEYS: a hash    ARGV: each field and its value
for i = 1, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
