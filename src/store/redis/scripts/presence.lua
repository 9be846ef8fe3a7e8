-- How a replica stands.
-- KEYS    leases, the replica's runs, its pokes
-- ARGV    replica
-- Result  how many runs are listed, ms until its lease ends or nil if it has none
local lease_end = tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1]) or 0)
return {redis.call('SCARD', KEYS[2]), lease_end > 0 and lease_end - now()}
