-- A stretch of a conversation's slots.
-- KEYS    conversation
-- ARGV    most bytes, first slot, last slot
-- Result  'large', or {id, record or nil} for each
local first, last = unpack(redis.call('HMGET', KEYS[1], 'first', 'turns'))
local slots, bytes = {}, 0
for slot = math.max(first or 1, ARGV[2]), math.min(last or 0, ARGV[3]) do
  bytes = bytes + redis.call('HSTRLEN', KEYS[1], 'turn:' .. slot)
  if bytes > tonumber(ARGV[1]) then return 'large' end
  slots[#slots + 1] = redis.call('HMGET', KEYS[1], 'id:' .. slot, 'turn:' .. slot)
end
return slots
