-- Renews a replica's lease and collects what was left for it.
-- KEYS    leases, the replica's runs, its pokes
-- ARGV    replica, lease ms
-- Result  'unbroken' or 'broken', {poked run...}, how many runs are listed, {lapsed replica...},
--         ms until the next lease ends
local time = now()
local before = tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1]) or 0)
-- Never the same end twice: others take a change as the sign that this replica lives.
redis.call('ZADD', KEYS[1], math.max(time + ARGV[2], before + 1), ARGV[1])

local pokes = redis.call('SMEMBERS', KEYS[3])
if #pokes > 0 then redis.call('DEL', KEYS[3]) end
local lapsed = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', time)
local next_end = redis.call('ZRANGEBYSCORE', KEYS[1], '(' .. time, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
return {before > time and 'unbroken' or 'broken', pokes, redis.call('SCARD', KEYS[2]), lapsed, next_end - time}
