-- Adds an entry to a run's log. With a closing, also ends the run and takes it out of the queue.
-- KEYS    run, conversation
-- ARGV    id, replica, epoch, index, entry, channel[, turn, history, keep run ms, keep conversation ms]
-- Result  'stored', 'fenced' or 'lost'
local run, conversation, id = KEYS[1], KEYS[2], ARGV[1]
local replica, epoch, length, ended, followed = unpack(
  redis.call('HMGET', run, 'replica', 'epoch', 'length', 'ended', 'followed'))
local index = tonumber(ARGV[4])

if not replica or tonumber(epoch) < tonumber(ARGV[3]) then return 'lost' end
if epoch ~= ARGV[3] or replica ~= ARGV[2] then return 'fenced' end
if index < tonumber(length) then return 'stored' end
if ended then return 'fenced' end
if index > tonumber(length) then return 'lost' end

redis.call('HSET', run, 'entry:' .. index, ARGV[5], 'length', index + 1)
if followed then redis.pcall('PUBLISH', ARGV[6], '') end
if not ARGV[7] then return 'stored' end

local slot, previous_head = unpack(redis.call('HMGET', run, 'slot', 'previous_head'))
redis.call('HSET', run, 'ended', 1, 'read_at', now())
redis.call('HDEL', run, 'request', 'credential', 'spares')
redis.call('PEXPIRE', run, ARGV[9])

local head, queue, first, slot_id = unpack(
  redis.call('HMGET', conversation, 'head', 'queue', 'first', 'id:' .. slot))
if slot_id ~= id then return 'stored' end

queue = string.gsub(queue, id .. '!? ', '')
redis.call('HSET', conversation, 'queue', queue)
if ARGV[8] == 'withdraw' and head == id then
  if previous_head == '' then
    redis.call('UNLINK', conversation)
    return 'stored'
  end
  redis.call('HSET', conversation, 'head', previous_head, 'turns', slot - 1)
  redis.call('HDEL', conversation, 'id:' .. slot)
else
  redis.call('HSET', conversation, 'turn:' .. slot, ARGV[7])
end
if ARGV[8] == 'replace' then
  for earlier = tonumber(first or 1), slot - 1 do
    redis.call('HDEL', conversation, 'id:' .. earlier, 'turn:' .. earlier)
  end
  redis.call('HSET', conversation, 'first', slot)
end
if queue == '' then redis.call('PEXPIRE', conversation, ARGV[10]) end
return 'stored'
