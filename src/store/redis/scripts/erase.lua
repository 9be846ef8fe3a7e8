-- Erases a run that has ended, and its report.
-- KEYS    run, report
if redis.call('HEXISTS', KEYS[1], 'ended') == 1 then redis.call('UNLINK', KEYS[1], KEYS[2]) end
