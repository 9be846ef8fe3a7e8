-- A page of a run's log.
-- KEYS    run
-- ARGV    most bytes in one entry, first index, page bytes, '1' if a reader asks
-- Result  nil, 'large', or length, ended, {index, entry}...
local page = redis.call('HMGET', KEYS[1], 'length', 'ended')
if not page[1] then return nil end
-- pcall: a full Redis can still be read.
if ARGV[4] == '1' then redis.pcall('HSET', KEYS[1], 'read_at', now(), 'followed', 1) end

local bytes = 0
for index = tonumber(ARGV[2]), page[1] - 1 do
  local size = redis.call('HSTRLEN', KEYS[1], 'entry:' .. index)
  if size > tonumber(ARGV[1]) then return bytes == 0 and 'large' or page end
  if size > 0 then page[#page + 1] = {index, redis.call('HGET', KEYS[1], 'entry:' .. index)} end
  bytes = bytes + size
  if bytes >= tonumber(ARGV[3]) then break end
end
return page
