-- When a replica's lease ends.
-- KEYS    leases, the replica's runs, its pokes
-- ARGV    replica
-- Result  the time, or nil if it has passed
local lease_end = tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1]) or 0)
return lease_end > now() and lease_end
