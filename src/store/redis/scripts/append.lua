-- Adds a write to a run's log. With a time to keep it, also ends the run.
-- KEYS    run, conversation[, report]
-- ARGV    replica, epoch, index, entry, how many entries it replaces, summary or '', channel
--         [, keep ms, report or '', ms to keep that[, a revision]]
-- Result  'stored', 'fenced', 'lost' or 'moved'
local run, index = KEYS[1], tonumber(ARGV[3])
local replica, epoch, length, ended, followed = unpack(
  redis.call('HMGET', run, 'replica', 'epoch', 'length', 'ended', 'followed'))

if not replica or tonumber(epoch) < tonumber(ARGV[2]) then return 'lost' end
if epoch ~= ARGV[2] or replica ~= ARGV[1] then return 'fenced' end
if index < tonumber(length) then return 'stored' end
if ended then return 'fenced' end
if index > tonumber(length) then return 'lost' end
if ARGV[11] and not revise(KEYS[2], 11) then return 'moved' end

redis.call('HSET', run, 'entry:' .. index, ARGV[4], 'length', index + 1)
local replaced = {}
for earlier = index - ARGV[5], index - 1 do replaced[#replaced + 1] = 'entry:' .. earlier end
if #replaced > 0 then redis.call('HDEL', run, unpack(replaced)) end
if ARGV[6] ~= '' then redis.call('HSET', run, 'summary', ARGV[6]) end
if followed then redis.pcall('PUBLISH', ARGV[7], '') end

if ARGV[8] then
  redis.call('HSET', run, 'ended', 1, 'read_at', now())
  redis.call('HDEL', run, 'request', 'credential', 'spares')
  redis.call('PEXPIRE', run, ARGV[8])
  if ARGV[9] ~= '' then
    redis.call('HSET', KEYS[3], 'report', ARGV[9], 'delivery', redis.call('HGET', run, 'delivery') or '')
    redis.call('PEXPIRE', KEYS[3], ARGV[10])
  end
end
return 'stored'
