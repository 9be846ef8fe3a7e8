-- Takes a run off a join key, which then lives only as long as those that remain.
-- KEYS    join key
-- ARGV    id
redis.call('ZREM', KEYS[1], ARGV[1])
expire_with_last(KEYS[1])
