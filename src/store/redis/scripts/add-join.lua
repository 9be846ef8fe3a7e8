-- Lists a run under a join key. A run's score is the time at which it stops being listed.
-- KEYS    join key
-- ARGV    id, keep ms, how many runs to keep, '1' if no other may be listed
-- Result  'added' or 'refused'
local time = now()
local listed = redis.call('ZRANGEBYSCORE', KEYS[1], '(' .. time, '+inf', 'LIMIT', 0, 1)[1]
if ARGV[4] == '1' and listed and listed ~= ARGV[1] then return 'refused' end

redis.call('ZADD', KEYS[1], time + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -1 - ARGV[3])
expire_with_last(KEYS[1])
return 'added'
