-- The runs listed under a join key, those that stay longest first.
-- KEYS    join key
return redis.call('ZREVRANGEBYSCORE', KEYS[1], '+inf', '(' .. now())
