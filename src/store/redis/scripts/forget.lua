-- Drops a replica whose lease has lapsed and that has no runs left.
-- KEYS    leases, the replica's runs, its pokes, its note
-- ARGV    replica
local lease_end = lease_end_of(KEYS[1], ARGV[1])
if lease_end <= now() and redis.call('EXISTS', KEYS[2]) == 0 then
  redis.call('ZREM', KEYS[1], ARGV[1])
  redis.call('DEL', KEYS[3], KEYS[4])
end
