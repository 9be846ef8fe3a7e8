-- Stores a new run and makes it its conversation's head.
-- KEYS    run, conversation
-- ARGV    id, replica, header, request, credential, delivery, queue word, expected head, join key or '',
--         ms for which it could be of use or ''
-- Result  'created' or 'head_moved'
local run, conversation = KEYS[1], KEYS[2]
if redis.call('EXISTS', run) == 1 then return 'created' end

local head, queue, turns = unpack(redis.call('HMGET', conversation, 'head', 'queue', 'turns'))
if (head or '') ~= ARGV[8] then return 'head_moved' end

local slot = (turns or 0) + 1
redis.call('HSET', run, 'replica', ARGV[2], 'epoch', 1, 'header', ARGV[3], 'request', ARGV[4],
  'credential', ARGV[5], 'delivery', ARGV[6], 'length', 0, 'read_at', now(), 'slot', slot,
  'previous_head', ARGV[8])
if ARGV[9] ~= '' then redis.call('HSET', run, 'join', ARGV[9]) end
if ARGV[10] ~= '' then redis.call('HSET', run, 'useful_until', now() + ARGV[10]) end
redis.call('HSET', conversation, 'head', ARGV[1], 'queue', (queue or '') .. ARGV[7] .. ' ',
  'turns', slot, 'id:' .. slot, ARGV[1])
redis.call('PERSIST', conversation)
return 'created'
