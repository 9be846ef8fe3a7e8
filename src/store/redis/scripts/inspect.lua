-- The state of a run and of its conversation, without their content.
-- KEYS    run, conversation
-- ARGV    '1' if a reader asks
-- Result  nil, or {header, replica, epoch, length, ended, cancelled, delivery, credential, unread ms,
--         spares, join key, useful ms, summary, slot, previous head}, {head, queue, first slot, last slot}
local run = redis.call('HMGET', KEYS[1], 'header', 'replica', 'epoch', 'length', 'ended', 'cancelled',
  'delivery', 'credential', 'read_at', 'spares', 'join', 'useful_until', 'summary', 'slot', 'previous_head')
if not run[1] then return nil end

run[9] = now() - run[9]
if ARGV[1] == '1' then
  -- pcall: a full Redis can still be read.
  redis.pcall('HSET', KEYS[1], 'read_at', now())
  run[9] = 0
end
run[12] = run[12] and run[12] - now()
return {run, redis.call('HMGET', KEYS[2], 'head', 'queue', 'first', 'turns')}
