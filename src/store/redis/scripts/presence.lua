-- How many runs a replica has, how long its lease lasts, and what it says of itself.
-- KEYS    leases, the replica's runs, its pokes, its note
-- ARGV    replica
-- Result  how many runs are listed, ms until its lease ends or nil if it has none, its note or nil
local lease_end = lease_end_of(KEYS[1], ARGV[1])
return {redis.call('SCARD', KEYS[2]), lease_end > 0 and lease_end - now(), redis.call('HGET', KEYS[4], 'note')}
