-- Stores the report of a run that has no log in the store, in place of any earlier one.
-- KEYS    report
-- ARGV    report, delivery state, keep ms
redis.call('HSET', KEYS[1], 'report', ARGV[1], 'delivery', ARGV[2])
redis.call('PEXPIRE', KEYS[1], ARGV[3])
