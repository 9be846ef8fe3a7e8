-- A slot of a conversation and those that it follows, the newest first.
-- KEYS    conversation
-- ARGV    most bytes, slot, most slots
-- Result  'large', or {id, record or nil, parent or nil} for each
local slots, bytes, at = {}, 0, tonumber(ARGV[2])
while #slots < tonumber(ARGV[3]) do
  bytes = bytes + redis.call('HSTRLEN', KEYS[1], 'turn:' .. at)
  if bytes > tonumber(ARGV[1]) then return 'large' end
  local slot = redis.call('HMGET', KEYS[1], 'id:' .. at, 'turn:' .. at, 'parent:' .. at)
  if not slot[1] then break end
  slots[#slots + 1] = slot
  at = tonumber(slot[3] or at - 1)
end
return slots
