-- Gives a live run to a replica, at the next epoch.
-- KEYS    run, conversation
-- ARGV    expected epoch, replica
-- Result  'claimed' or 'refused'
local replica, epoch, ended = unpack(redis.call('HMGET', KEYS[1], 'replica', 'epoch', 'ended'))
if not replica or ended then return 'refused' end
if tonumber(epoch) == ARGV[1] + 1 and replica == ARGV[2] then return 'claimed' end
if epoch ~= ARGV[1] then return 'refused' end

redis.call('HSET', KEYS[1], 'replica', ARGV[2], 'epoch', epoch + 1, 'read_at', now())
return 'claimed'
