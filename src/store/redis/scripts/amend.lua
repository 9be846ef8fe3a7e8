-- Sets one field of a live run, or the header of any run.
-- KEYS    run, conversation
-- ARGV    field, value
local header, ended = unpack(redis.call('HMGET', KEYS[1], 'header', 'ended'))
if header and (not ended or ARGV[1] == 'header') then redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) end
