#!lua flags=allow-oom
-- Lets go of a shard, unless another worker has it by now.
-- KEYS: owner, shard state    ARGV: token, then the fields of the state to forget
if redis.call('HGET', KEYS[2], 'worker') == ARGV[1] then
  redis.call('DEL', KEYS[1])
  redis.call('HDEL', KEYS[2], unpack(ARGV, 2))
end
