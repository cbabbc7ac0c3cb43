#!lua flags=allow-oom
-- Takes or renews a shard for one worker. Nothing is written for a worker with the wrong archive.
-- KEYS: owner, shard state, feed
-- ARGV: token ("folder:run"), lease in ms, the archive's identity or "", then the consumer groups
-- Returns {'foreign'}, {'owned', by whom} or {'ok', 1 if Redis did not know the shard}.
local owner, state, feed = unpack(KEYS)
local registered, ready = unpack(redis.call('HMGET', state, 'archive', 'ready'))
if registered and registered ~= ARGV[3] then return {'foreign'} end
local holder = redis.call('GET', owner)
-- A folder is locked by its worker, so an earlier run in the same folder is dead and need not be waited for.
if holder and string.match(holder, '^[^:]*') ~= string.match(ARGV[1], '^[^:]*') then return {'owned', holder} end
redis.call('SET', owner, ARGV[1], 'PX', ARGV[2])
if ARGV[3] ~= '' and not registered then redis.call('HSET', state, 'archive', ARGV[3]) end
for i = 4, #ARGV do redis.pcall('XGROUP', 'CREATE', feed, ARGV[i], '0', 'MKSTREAM') end
return {'ok', ready and 0 or 1}
