#!lua flags=allow-oom
-- Puts back a question that a worker was given as it let go of the shard, for the next owner.
-- KEYS: asks    ARGV: question
pcall(redis.set_repl, redis.REPL_NONE)  -- It may name what is erased, so it stays out of the AOF and the replicas.
redis.call('LPUSH', KEYS[1], ARGV[1])
redis.call('EXPIRE', KEYS[1], 10, 'NX')
