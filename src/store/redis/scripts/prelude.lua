-- Put before every script. Time is always Redis's, so replicas need not agree on theirs.
local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- When a replica's lease ends, or 0 if it has none.
local function lease_end_of(leases, replica)
  return tonumber(redis.call('ZSCORE', leases, replica) or 0)
end

-- A join key lives as long as the run that stays listed longest. A live run's score lies centuries
-- ahead, and then the key has no expiry at all: with one, a `volatile` policy could evict it.
local function expire_with_last(key)
  local last = redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]
  if not last then return end
  if last - now() > 100 * 365 * 86400000 then redis.call('PERSIST', key) else redis.call('PEXPIREAT', key, last) end
end

-- Changes a conversation if its head and queue are as the caller saw them, and says whether it did.
-- From ARGV[at]: seen head, seen queue; head or '' to erase it, queue, first slot, last slot;
-- a slot to write or '', its id, its parent or '', 'set' or 'clear', its record;
-- 'never', 'after', 'atMost' or '', ms
local function revise(key, at)
  local seen_head, seen_queue, head, queue, first, last, slot, id, parent, action, record, expiry, ms =
    unpack(ARGV, at)
  local was = redis.call('HMGET', key, 'head', 'queue', 'first', 'turns')
  if (was[1] or '') ~= seen_head or (was[2] or '') ~= seen_queue then return false end
  if head == '' then
    redis.call('UNLINK', key)
    return true
  end

  -- A full Redis refuses only a script's first write. So a new turn is refused, and a deletion is not.
  local moves = head ~= seen_head or queue ~= seen_queue
  if moves then redis.call('HSET', key, 'head', head, 'queue', queue, 'first', first, 'turns', last) end
  if slot ~= '' then
    if action == 'set' then redis.call('HSET', key, 'turn:' .. slot, record) else redis.call('HDEL', key, 'turn:' .. slot) end
    redis.call('HSET', key, 'id:' .. slot, id)
    if parent ~= '' then redis.call('HSET', key, 'parent:' .. slot, parent) end
  end
  local function drop(from, to)
    for dropped = from, to do redis.call('HDEL', key, 'id:' .. dropped, 'turn:' .. dropped, 'parent:' .. dropped) end
  end
  drop(tonumber(was[3] or 1), first - 1)
  drop(last + 1, tonumber(was[4] or 0))

  if expiry == 'never' then redis.call('PERSIST', key) end
  if expiry == 'after' or (expiry == 'atMost' and redis.call('PTTL', key) > tonumber(ms)) then
    redis.call('PEXPIRE', key, ms)
  end
  return true
end
