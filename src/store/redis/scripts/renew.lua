-- Renews a replica's lease and collects its pokes.
-- KEYS    leases, the replica's runs, its pokes, its note
-- ARGV    replica, lease ms, its note or ''
-- Result  'unbroken' or 'broken', {poked run...}, how many runs are listed, {lapsed replica...},
--         ms until the next lease ends
local time = now()
local before = lease_end_of(KEYS[1], ARGV[1])
-- The end must always change: other replicas take the change as proof that this one is alive.
redis.call('ZADD', KEYS[1], math.max(time + ARGV[2], before + 1), ARGV[1])
if ARGV[3] ~= '' then
  redis.call('HSET', KEYS[4], 'note', ARGV[3])
  redis.call('PEXPIRE', KEYS[4], ARGV[2])
end

local pokes = redis.call('SMEMBERS', KEYS[3])
if #pokes > 0 then redis.call('DEL', KEYS[3]) end
local lapsed = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', time)
local next_end = redis.call('ZRANGEBYSCORE', KEYS[1], '(' .. time, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
return {before > time and 'unbroken' or 'broken', pokes, redis.call('SCARD', KEYS[2]), lapsed, next_end - time}
