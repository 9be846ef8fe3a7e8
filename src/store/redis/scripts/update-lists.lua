-- Moves a run between lists. Its score is the time at which it stops being listed.
-- KEYS    a replica's runs, list to enter..., list to leave...
-- ARGV    'open', 'close' or 'refile', id, keep ms, how many lists it enters
local id, keep, last_entered = ARGV[2], tonumber(ARGV[3]), 1 + ARGV[4]
if ARGV[1] == 'open' and redis.call('SISMEMBER', KEYS[1], id) == 0 then return end

-- Removals come first: a full Redis refuses only a script's first write, and never a removal.
if ARGV[1] == 'close' then redis.call('SREM', KEYS[1], id) end
for position = last_entered + 1, #KEYS do redis.call('ZREM', KEYS[position], id) end
if keep <= 0 then return end

local time = now()
for position = 2, last_entered do
  local list = KEYS[position]
  -- Before ZADD: an ACL may refuse this command, and the list would then grow with no expiry.
  redis.call('ZREMRANGEBYSCORE', list, '-inf', time)
  redis.call('ZADD', list, 'NX', time + keep, id)
  if redis.call('PTTL', list) < keep then redis.call('PEXPIRE', list, keep) end
end
