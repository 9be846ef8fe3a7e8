-- When a replica's lease ends.
-- KEYS    leases, the replica's runs, its pokes, its note
-- ARGV    replica
-- Result  the time, or nil if it has passed
local lease_end = lease_end_of(KEYS[1], ARGV[1])
return lease_end > now() and lease_end
