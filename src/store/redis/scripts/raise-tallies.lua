-- Raises one replica's counts in each bucket, and the bucket's sum by as much. No count is ever lowered.
-- KEYS    bucket...
-- ARGV    replica, then for each bucket: its counts as JSON, keep ms
for position, bucket in ipairs(KEYS) do
  local stored = redis.call('HMGET', bucket, ARGV[1], 'sum')
  local own, sum = cjson.decode(stored[1] or '{}'), cjson.decode(stored[2] or '{}')
  for name, count in pairs(cjson.decode(ARGV[2 * position])) do
    local rise = count - (own[name] or 0)
    if rise > 0 then own[name], sum[name] = count, (sum[name] or 0) + rise end
  end
  redis.call('HSET', bucket, ARGV[1], cjson.encode(own), 'sum', cjson.encode(sum))
  redis.call('PEXPIRE', bucket, ARGV[2 * position + 1])
end
