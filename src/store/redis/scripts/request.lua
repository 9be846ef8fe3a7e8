-- A live run's request.
-- KEYS    run
-- ARGV    most bytes
-- Result  'large', or {request or nil}
if redis.call('HSTRLEN', KEYS[1], 'request') > tonumber(ARGV[1]) then return 'large' end
return redis.call('HMGET', KEYS[1], 'request')
