-- Put before every script. Time is always Redis's, so replicas need not agree on theirs.
local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- A join key lives as long as the run that stays listed longest. A live run's score lies centuries
-- ahead, and then the key has no expiry at all: with one, a `volatile` policy could evict it.
local function expire_with_last(key)
  local last = redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]
  if not last then return end
  if last - now() > 100 * 365 * 86400000 then redis.call('PERSIST', key) else redis.call('PEXPIREAT', key, last) end
end
