-- Changes a run's delivery state if it is as expected, and the copy beside its report if it has one.
-- KEYS    run, report
-- ARGV    expected state or '' for any, next state
-- Result  'swapped' or 'refused'
local delivery = redis.call('HGET', KEYS[1], 'delivery')
if not delivery or (ARGV[1] ~= '' and delivery ~= ARGV[1] and delivery ~= ARGV[2]) then return 'refused' end

redis.call('HSET', KEYS[1], 'delivery', ARGV[2], 'read_at', now())
if redis.call('EXISTS', KEYS[2]) == 1 then redis.call('HSET', KEYS[2], 'delivery', ARGV[2]) end
return 'swapped'
