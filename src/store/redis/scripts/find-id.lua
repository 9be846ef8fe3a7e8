-- Searches part of a bucket of the index of ids, the highest score first.
-- KEYS    bucket
-- ARGV    how the entries sought begin, the first rank to read, the last rank to read
-- Result  1 if there may be more to read or else 0, {entry, score, entry, score...}
local time, found = now(), {}
local entries = redis.call('ZREVRANGE', KEYS[1], ARGV[2], ARGV[3], 'WITHSCORES')
for position = 1, #entries, 2 do
  if tonumber(entries[position + 1]) <= time then return {0, found} end
  if string.sub(entries[position], 1, #ARGV[1]) == ARGV[1] then
    found[#found + 1] = entries[position]
    found[#found + 1] = entries[position + 1]
  end
end
return {#entries / 2 > ARGV[3] - ARGV[2] and 1 or 0, found}
