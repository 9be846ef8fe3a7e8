-- Moves the expiry of a run that has ended, unless it is within the bound already.
-- KEYS    run, conversation
-- ARGV    id, 'at_least' or 'at_most', ms, '1' to do the same for an idle conversation that it heads
local function bound(key)
  local left = redis.call('PTTL', key)
  if left > 0 and (left > tonumber(ARGV[3])) == (ARGV[2] == 'at_most') then
    redis.call('PEXPIRE', key, ARGV[3])
  end
end

bound(KEYS[1])
if ARGV[4] == '1' and redis.call('HGET', KEYS[2], 'head') == ARGV[1] then bound(KEYS[2]) end
