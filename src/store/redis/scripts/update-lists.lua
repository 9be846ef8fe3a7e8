-- Moves a run between lists, and changes its entries in the index of ids. A score is the time at which
-- the entry expires.
-- KEYS    a replica's runs, list to enter..., list to leave..., bucket to enter..., bucket to leave...
-- ARGV    'open', 'close' or 'refile', id, keep ms, how many lists it enters, how many it leaves,
--         how many buckets it enters, the entry for each bucket...
local how, id, keep = ARGV[1], ARGV[2], tonumber(ARGV[3])
local last_list_entered = 1 + ARGV[4]
local last_list = last_list_entered + ARGV[5]
local last_bucket_entered = last_list + ARGV[6]
local function entry_for(position) return ARGV[6 + position - last_list] end
if how == 'open' and redis.call('SISMEMBER', KEYS[1], id) == 0 then return end

-- Removals come first: a full Redis refuses only a script's first write, and never a removal.
if how == 'close' then redis.call('SREM', KEYS[1], id) end
for position = last_list_entered + 1, last_list do redis.call('ZREM', KEYS[position], id) end
for position = last_bucket_entered + 1, #KEYS do
  if redis.call('ZREM', KEYS[position], entry_for(position)) == 1 then expire_with_last(KEYS[position]) end
end
if keep <= 0 then return end

local time = now()
for position = 2, last_list_entered do
  local list = KEYS[position]
  -- Before ZADD: an ACL may refuse this command, and the list would then grow with no expiry.
  redis.call('ZREMRANGEBYSCORE', list, '-inf', time)
  redis.call('ZADD', list, 'NX', time + keep, id)
  if redis.call('PTTL', list) < keep then redis.call('PEXPIRE', list, keep) end
end
for position = last_list + 1, last_bucket_entered do
  local bucket = KEYS[position]
  redis.call('ZREMRANGEBYSCORE', bucket, '-inf', time)
  redis.call('ZADD', bucket, time + keep, entry_for(position))
  -- A run's ending brings the expiry of its entries forward, so the bucket's expiry may fall too.
  redis.call('PEXPIREAT', bucket, redis.call('ZRANGE', bucket, -1, -1, 'WITHSCORES')[2])
end
