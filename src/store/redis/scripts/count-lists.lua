-- How many runs each list has.
-- KEYS    list...
-- ARGV    the list whose scores are not expiries
-- Result  count...
local unexpired, counts = '(' .. now(), {}
for position, list in ipairs(KEYS) do
  counts[position] = redis.call('ZCOUNT', list, list == ARGV[1] and '-inf' or unexpired, '+inf')
end
return counts
