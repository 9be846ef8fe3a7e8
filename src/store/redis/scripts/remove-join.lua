-- Takes a run off a join key, which then lives only as long as those that remain.
-- KEYS    join key
-- ARGV    id
redis.call('ZREM', KEYS[1], ARGV[1])
local last = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2]
if last then redis.call('PEXPIREAT', KEYS[1], last) end
