#!lua
-- Adds to a tenant's counts for a day. A call that is sent again, because its reply was lost, adds nothing.
-- KEYS: the day's counts, the tokens of recent calls
-- ARGV: the call's token, seconds to keep the counts, seconds to keep the tokens, a limit for the first count or "",
--       then name and amount of each count
-- Returns 0 if that would pass the limit, and then nothing is added. Else 1.
local MOST_TOKENS = 1000  -- A call is sent again within moments, and a tenant makes far fewer calls in that time.
local counts, tokens = unpack(KEYS)
local token, counts_kept, tokens_kept, limit = unpack(ARGV, 1, 4)
if redis.call('LPOS', tokens, token) then return 1 end
if limit ~= '' and (redis.call('HGET', counts, ARGV[5]) or 0) + ARGV[6] > tonumber(limit) then return 0 end

for i = 5, #ARGV, 2 do redis.call('HINCRBY', counts, ARGV[i], ARGV[i + 1]) end
redis.call('EXPIRE', counts, counts_kept)
redis.call('LPUSH', tokens, token)
redis.call('LTRIM', tokens, 0, MOST_TOKENS - 1)
redis.call('EXPIRE', tokens, tokens_kept)
return 1
