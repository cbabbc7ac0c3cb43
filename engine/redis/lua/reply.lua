#!lua flags=allow-oom
-- Hands an answer back, unless another worker has the shard by now: it might quote what that one has erased.
-- KEYS: reply, shard state    ARGV: answer, the worker's token
if (redis.call('HGET', KEYS[2], 'worker') or ARGV[2]) ~= ARGV[2] then return false end
pcall(redis.set_repl, redis.REPL_NONE)  -- It may name what is erased, so it stays out of the AOF and the replicas.
redis.call('RPUSH', KEYS[1], ARGV[1])
redis.call('EXPIRE', KEYS[1], 10)
return 1
