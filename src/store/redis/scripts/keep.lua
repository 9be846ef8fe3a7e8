-- Moves the expiry of a run that has ended, unless it is within the bound already.
-- KEYS    run, conversation
-- ARGV    'at_least' or 'at_most', ms
local left = redis.call('PTTL', KEYS[1])
if left > 0 and (left > tonumber(ARGV[2])) == (ARGV[1] == 'at_most') then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
