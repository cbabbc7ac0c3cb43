#!lua flags=allow-oom
-- Lets go of a shard, unless another worker has it by now.
-- KEYS: owner, shard state
-- ARGV: token, for how many ms questions are to wait for the next owner, then the fields of the state to forget
if redis.call('HGET', KEYS[2], 'worker') == ARGV[1] then
  if ARGV[2] == '0' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], 'handing over:0', 'PX', ARGV[2]) end
  if #ARGV > 2 then redis.call('HDEL', KEYS[2], unpack(ARGV, 3)) end
end
