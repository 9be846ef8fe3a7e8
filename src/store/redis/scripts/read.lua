-- A page of a run's log.
-- KEYS    run, conversation
-- ARGV    first index, page bytes, '1' if a reader asks
-- Result  nil, or length, ended, entries...
local page = redis.call('HMGET', KEYS[1], 'length', 'ended')
if not page[1] then return nil end
-- pcall: a full Redis can still be read.
if ARGV[3] == '1' then redis.pcall('HSET', KEYS[1], 'read_at', now(), 'followed', 1) end

local bytes = 0
for index = tonumber(ARGV[1]), page[1] - 1 do
  local entry = redis.call('HGET', KEYS[1], 'entry:' .. index)
  page[#page + 1] = entry
  bytes = bytes + #entry
  if bytes >= tonumber(ARGV[2]) then break end
end
return page
