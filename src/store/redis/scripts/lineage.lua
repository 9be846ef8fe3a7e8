-- A slot of a conversation and those that it follows, the newest first.
-- KEYS    conversation
-- ARGV    most bytes, slot, most slots, 'records' or 'sizes'
-- Result  'large', or {id, record or nil (or the record's size), parent or nil} for each
local slots, bytes, at = {}, 0, tonumber(ARGV[2])
while #slots < tonumber(ARGV[3]) do
  local slot = redis.call('HMGET', KEYS[1], 'id:' .. at, 'parent:' .. at)
  if not slot[1] then break end
  local content = redis.call('HSTRLEN', KEYS[1], 'turn:' .. at)
  if ARGV[4] == 'records' then
    bytes = bytes + content
    if bytes > tonumber(ARGV[1]) then return 'large' end
    content = redis.call('HGET', KEYS[1], 'turn:' .. at)
  end
  slots[#slots + 1] = {slot[1], content, slot[2]}
  at = tonumber(slot[2] or at - 1)
end
return slots
