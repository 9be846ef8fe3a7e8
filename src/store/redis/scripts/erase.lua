-- Erases a run that has ended.
-- KEYS    run, conversation
-- ARGV    id, '1' to erase its turn, '1' to erase an idle conversation that it heads
local ended, slot = unpack(redis.call('HMGET', KEYS[1], 'ended', 'slot'))
if not ended then return end
redis.call('UNLINK', KEYS[1])

local head, queue, slot_id = unpack(redis.call('HMGET', KEYS[2], 'head', 'queue', 'id:' .. slot))
if ARGV[3] == '1' and head == ARGV[1] and queue == '' then
  redis.call('UNLINK', KEYS[2])
elseif ARGV[2] == '1' and slot_id == ARGV[1] and redis.call('HSTRLEN', KEYS[2], 'turn:' .. slot) > 0 then
  redis.call('HDEL', KEYS[2], 'turn:' .. slot)
end
