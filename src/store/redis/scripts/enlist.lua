-- Lists runs under a replica, and among the recent ones.
-- KEYS    leases, the replica's runs, its pokes, recent runs
-- ARGV    replica, how many recent runs to keep, for how many ms, id...
-- A replica with no lease gets a lapsed one, or nobody would ever look at its runs.
redis.call('ZADD', KEYS[1], 'NX', 0, ARGV[1])
local time = now()
for position = 4, #ARGV do
  redis.call('SADD', KEYS[2], ARGV[position])
  redis.call('ZADD', KEYS[4], 'NX', time, ARGV[position])
end
redis.call('ZREMRANGEBYRANK', KEYS[4], 0, -1 - ARGV[2])
redis.call('PEXPIRE', KEYS[4], ARGV[3])
