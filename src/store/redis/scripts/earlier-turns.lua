-- The turns before a run in its conversation.
-- KEYS    run, conversation
-- ARGV    id
-- Result  nil if any is missing, else {id, turn} for each
local slot = redis.call('HGET', KEYS[1], 'slot')
if not slot or redis.call('HGET', KEYS[2], 'id:' .. slot) ~= ARGV[1] then return nil end

local turns = {}
for earlier = tonumber(redis.call('HGET', KEYS[2], 'first') or 1), slot - 1 do
  local turn = redis.call('HMGET', KEYS[2], 'id:' .. earlier, 'turn:' .. earlier)
  if not turn[2] then return nil end
  turns[#turns + 1] = turn
end
return turns
