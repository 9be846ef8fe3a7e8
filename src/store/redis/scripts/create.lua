-- Stores a new run together with its place in its conversation.
-- KEYS    run, conversation
-- ARGV    replica, header, request, credential, delivery, slot, previous head or '', join key or '',
--         ms until it may be removed or '', a revision
-- Result  'created' or 'moved'
local run = KEYS[1]
if redis.call('EXISTS', run) == 1 then return 'created' end
if not revise(KEYS[2], 10) then return 'moved' end

redis.call('HSET', run, 'replica', ARGV[1], 'epoch', 1, 'header', ARGV[2], 'request', ARGV[3],
  'credential', ARGV[4], 'delivery', ARGV[5], 'length', 0, 'read_at', now(), 'slot', ARGV[6],
  'previous_head', ARGV[7])
if ARGV[8] ~= '' then redis.call('HSET', run, 'join', ARGV[8]) end
if ARGV[9] ~= '' then redis.call('HSET', run, 'useful_until', now() + ARGV[9]) end
return 'created'
