-- The first entries of each list past a bookmark, the highest score first.
-- KEYS    list...
-- ARGV    the list whose scores are not expiries, most entries[, the bookmark's score, its id]
-- Result  {id, score, id, score...} for each list
local unexpired, pages = '(' .. now(), {}
for position, list in ipairs(KEYS) do
  local passed = 0
  if ARGV[3] then
    for _, tied in ipairs(redis.call('ZRANGEBYSCORE', list, ARGV[3], ARGV[3])) do
      if tied >= ARGV[4] then passed = passed + 1 end
    end
  end
  pages[position] = redis.call('ZREVRANGEBYSCORE', list, ARGV[3] or '+inf',
    list == ARGV[1] and '-inf' or unexpired, 'WITHSCORES', 'LIMIT', passed, ARGV[2])
end
return pages
