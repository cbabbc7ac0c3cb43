#!lua
-- Adds to a tenant's counts for a day. A call that is sent again, because its reply was lost, adds nothing.
-- KEYS: the day's counts, the tokens of recent calls
-- ARGV: the call's token, seconds to keep the counts, seconds to keep the token, a limit for the first count or "",
--       then name and amount of each count
-- Returns 0 if that would pass the limit, and then nothing is added. Else 1.
local counts, tokens = unpack(KEYS)
local token, counts_kept, token_kept, limit = unpack(ARGV, 1, 4)
if redis.call('ZSCORE', tokens, token) then return 1 end
if limit ~= '' and (redis.call('HGET', counts, ARGV[5]) or 0) + ARGV[6] > tonumber(limit) then return 0 end

for i = 5, #ARGV, 2 do redis.call('HINCRBY', counts, ARGV[i], ARGV[i + 1]) end
redis.call('EXPIRE', counts, counts_kept)
local now = redis.call('TIME')[1]
redis.call('ZREMRANGEBYSCORE', tokens, '-inf', now - token_kept)
redis.call('ZADD', tokens, now, token)
redis.call('EXPIRE', tokens, token_kept)
return 1
