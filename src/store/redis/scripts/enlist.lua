-- Lists runs under a replica.
-- KEYS    leases, the replica's runs, its pokes, its note
-- ARGV    replica, id...
-- A replica with no lease gets a lapsed one. Otherwise no replica would ever take its runs over.
redis.call('ZADD', KEYS[1], 'NX', 0, ARGV[1])
for position = 2, #ARGV do redis.call('SADD', KEYS[2], ARGV[position]) end
