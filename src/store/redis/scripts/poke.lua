-- Tells a replica to look at a run.
-- KEYS    leases, the replica's runs, its pokes, its note
-- ARGV    replica, id, channel
if redis.call('ZSCORE', KEYS[1], ARGV[1]) then redis.call('SADD', KEYS[3], ARGV[2]) end
redis.pcall('PUBLISH', ARGV[3], ARGV[2])
