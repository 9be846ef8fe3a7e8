-- Sets one field of a live run.
-- KEYS    run, conversation
-- ARGV    field, value
local header, ended = unpack(redis.call('HMGET', KEYS[1], 'header', 'ended'))
if header and not ended then redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) end
