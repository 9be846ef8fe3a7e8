-- Erases a run that has ended.
-- KEYS    run, conversation
if redis.call('HEXISTS', KEYS[1], 'ended') == 1 then redis.call('UNLINK', KEYS[1]) end
